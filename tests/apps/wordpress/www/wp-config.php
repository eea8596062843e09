<?php

declare(strict_types=1);

define('DB_NAME', 'wp');
define('DB_USER', 'wp');
define('DB_PASSWORD', 'fixture');
define('DB_HOST', 'localhost:'.dirname(__DIR__).'/db/sock');
define('DB_CHARSET', 'utf8mb4');
define('WP_HTTP_BLOCK_EXTERNAL', true);
define('DISABLE_WP_CRON', true);
define('AUTOMATIC_UPDATER_DISABLED', true);
define('WP_ENVIRONMENT_TYPE', 'local'); // allows application passwords without TLS
$table_prefix = 'wp_';
// WP_HOME is not set, so the installer must derive the URL from $_SERVER.
defined('ABSPATH') || define('ABSPATH', __DIR__.'/');
require_once ABSPATH.'wp-settings.php';

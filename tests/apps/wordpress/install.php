<?php
// Installs the site for the host name "localhost", which is all that a benchmark needs.

declare(strict_types=1);

const WP_INSTALLING = true;
const WP_SITEURL = 'http://localhost';

$_SERVER['HTTP_HOST'] = 'localhost';
require __DIR__.'/www/wp-load.php';
require ABSPATH.'wp-admin/includes/upgrade.php';
wp_install('Workload', 'admin', 'admin@example.invalid', false, '', 'fixture-pass');

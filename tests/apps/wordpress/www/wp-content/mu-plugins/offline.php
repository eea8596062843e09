<?php
// Disables mail, update checks, and all requests (including DNS queries) to hosts other than the site itself.

declare(strict_types=1);

defined('ABSPATH') || exit;

add_filter('pre_wp_mail', '__return_true');
add_filter('pre_http_request', static function (mixed $response, array $args, string $url): mixed {
    $isLoopback = str_starts_with($url, home_url('/')) && PHP_SAPI !== 'cli';

    return $isLoopback ? $response : new WP_Error('offline', 'This site is offline.');
}, 10, 3);
foreach (['core', 'plugins', 'themes'] as $component) {
    remove_action('admin_init', "_maybe_update_$component");
}

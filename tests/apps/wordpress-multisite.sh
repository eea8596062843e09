#!/usr/bin/env bash
# shellcheck source-path=SCRIPTDIR
# A WordPress network in subdirectories, built on the site that wordpress.sh installs. See lib.sh for usage.
# Its check converts that site to a network, so it runs once after each setup.
APP=wordpress-multisite
source "$(dirname "$0")/lib.sh"

teardown() { "$APPS_DIR/wordpress.sh" teardown "$DIR"; }

setup() {
    "$APPS_DIR/wordpress.sh" setup "$DIR"
    touch "$DIR/.workload-$APP"
    copy_app
    # The site's URL has no port, so its requests to itself would not reach the server under test.
    echo "add_filter('pre_http_request', static fn (): WP_Error => new WP_Error('offline', 'This site is offline.'), 20);" \
        >>"$DIR/www/wp-content/mu-plugins/offline.php"
    define_constant WP_ALLOW_MULTISITE true
    # The configuration file is edited during the check.
    echo 'opcache.revalidate_freq = 0' >"$DIR/www/.user.ini"
}

define_constant() { sed -i "/^\$table_prefix/i define('$1', $2);" "$DIR/www/wp-config.php"; }
extract_nonce() { extract_match nonce "name=\"${1:-_wpnonce}\" value=\"\\K[^\"]+"; }

# log_in SITE_PATH
log_in() {
    send_request "$1/wp-login.php"; expect_status 200
    send_request "$1/wp-login.php" -d log=admin -d pwd=fixture-pass -d testcookie=1; expect_status 302
    expect_header_matches Set-Cookie wordpress_logged_in_
}

check() {
    local nonce url path www=$DIR/www
    # WordPress 6.1 does not create a network on a URL with a port.
    CURL_OPTIONS=(--connect-to "::${BASE#http://}") BASE=http://localhost
    begin_step "install the network"
    log_in ''
    send_request /wp-admin/network.php; expect_status 200; extract_nonce
    send_request /wp-admin/network.php -d "_wpnonce=$nonce" -d sitename=Network -d email=admin@example.invalid -d subdomain_install=0
    expect_status 200; expect_body_contains 'Enabling the Network'
    define_constant MULTISITE true; define_constant SUBDOMAIN_INSTALL false
    define_constant DOMAIN_CURRENT_SITE "'localhost'"; define_constant PATH_CURRENT_SITE "'/'"
    begin_step "create a site"
    log_in ''
    send_request /wp-admin/network/site-new.php; expect_status 200; extract_nonce _wpnonce_add-blog
    send_request '/wp-admin/network/site-new.php?action=add-site' -d "_wpnonce_add-blog=$nonce" \
        -d 'blog[domain]=team' -d 'blog[title]=Team+site' -d 'blog[email]=admin@example.invalid'
    expect_status 302; expect_header_matches Location 'update=added'
    begin_step "its pages, API and static files are under its directory"
    rm "$COOKIE_JAR"
    send_request /team/; expect_status 200; expect_body_contains '<title>Team site'
    send_request /team/sample-page/; expect_status 200; expect_body_contains 'This is an example page'
    send_request /team/wp-json/; expect_json .name 'Team site'
    send_request /team/wp-includes/css/dashicons.min.css; expect_body_equals "$www/wp-includes/css/dashicons.min.css"
    begin_step "log in to its dashboard"
    send_request '/team/wp-admin?a=1'; expect_status 301; expect_redirect "$BASE/team/wp-admin/?a=1"
    send_request /team/wp-admin/; expect_status 302; expect_header_matches Location '/team/wp-login\.php'
    log_in /team
    send_request /team/wp-admin/; expect_status 200; expect_body_contains 'Dashboard &lsaquo; Team site'
    begin_step "upload an image"
    make_png "$TEMP_DIR/photo.png" 200 150
    send_request /team/wp-admin/media-new.php; expect_status 200; extract_nonce
    send_request /team/wp-admin/async-upload.php -F action=upload-attachment -F "_wpnonce=$nonce" -F "async-upload=@$TEMP_DIR/photo.png"
    expect_json .success true; url=$(jq -r .data.url "$TEMP_DIR/body")
    [[ $url == "$BASE"/team/wp-content/uploads/sites/2/* ]] || fail "the image's URL is $url"
    send_request "${url#"$BASE"}"; expect_status 200; expect_body_equals "$TEMP_DIR/photo.png"
    begin_step "private files are denied under each site's directory too"
    mkdir "$www/wp-content/uploads/backups"
    echo 'Deny from all' >"$www/wp-content/uploads/backups/.htaccess"
    echo '<?php echo "private-detail";' | tee "$www"/wp-content/uploads/{stray.php,backups/users.csv} >"$www/wp-content/.key.txt"
    for path in {,/team}/wp-content/{uploads/stray.php,uploads/backups/users.csv,.key.txt}; do
        send_request "$path"; expect_status 404; expect_body_excludes private-detail
    done
}

main "$@"

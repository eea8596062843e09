#!/usr/bin/env bash
# The steps of run.sh's *-preload scenarios, on a server that has passed the application's own check.
#   preload.sh APP DIR BASE_URL PIDFILE ACTION
# shellcheck source-path=SCRIPTDIR
APP=$1 DIR=$(realpath "$2") PIDFILE=$4
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"

CHECK_TIMEOUT=120

get_class_count() { "$RAPIRA" status --pidfile "$PIDFILE" --format json | jq 'if .state == "ready" then .preloaded_classes else 0 end'; }
is_preloading() { (($(get_class_count) > 0)); }
# has_header PATH NAME VALUE
has_header() { send_request "$1"; [[ $(get_header "$2") == "$3" ]]; }

check_learning() {
    begin_step "classes are preloaded"
    wait_until is_preloading || fail "no class is preloaded"
}

check_deploy() {
    begin_step "the first generation of a new release preloads classes"
    "$RAPIRA" reload --pidfile "$PIDFILE" >&2
    is_preloading || fail "no class is preloaded"
}

# The kernel is autoloaded in each request, and the edit gives its file a side effect.
check_edit() {
    local file=$DIR/src/Kernel.php
    [[ $APP == symfony ]] || file=$DIR/app/HttpKernel.php
    begin_step "an edit of a preloaded file takes effect"
    echo "header('X-Edited: yes');" >>"$file"
    wait_until has_header / X-Edited yes || fail "the old class is still in use"
}

# upload_plugin VERSION: uploads a plugin whose autoloaded class sets a header to VERSION and to whether it is preloaded.
upload_plugin() {
    local nonce
    php8.2 "$APPS_DIR/make-plugin.php" "$TEMP_DIR/probe-$1.zip" "$1"
    send_request '/wp-admin/plugin-install.php?tab=upload'; expect_status 200; extract_match nonce 'name="_wpnonce" value="\K[^"]+'
    send_request '/wp-admin/update.php?action=upload-plugin&overwrite=update-plugin' -F "_wpnonce=$nonce" -F "pluginzip=@$TEMP_DIR/probe-$1.zip"
    expect_status 200; expect_body_contains successfully
}

check_plugin() {
    local url
    begin_step "install and activate a plugin"
    send_request /wp-login.php
    send_request /wp-login.php -d log=admin -d pwd=fixture-pass -d testcookie=1; expect_status 302
    upload_plugin 1
    extract_match url 'plugins\.php\?action=activate[^"]+'
    send_request "/wp-admin/${url//&amp;/\&}"; expect_status 302
    begin_step "the plugin's class is preloaded"
    wait_until has_header /robots.txt X-Probe '1 preloaded' || wait_until has_header /robots.txt X-Probe '1 preloaded' || fail "it is not"
    begin_step "an update of the plugin takes effect"
    upload_plugin 2
    wait_until has_header /robots.txt X-Probe '2 autoloaded' || fail "the old class is still in use"
}

begin_check "$3"
"check_$5"
end_check

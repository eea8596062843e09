#!/usr/bin/env bash
# A Laravel 8 application on SQLite, from Debian's packages. See lib.sh for usage.
APP=laravel
source "$(dirname "$0")/lib.sh"

setup() {
    install_packages composer php8.2-mbstring php8.2-xml php8.2-sqlite3 php-laravel-framework
    reset_directory
    copy_app
    cp "$APPS_DIR/probes.php" "$DIR/app"
    generate_autoloader
    mkdir -p "$DIR"/{bootstrap/cache,storage/{views,sessions,logs,barriers,public}}
    ln -s ../storage/public "$DIR/public/storage" # the symlink that "artisan storage:link" creates
    echo private-detail >"$DIR/public/.env"
    touch "$DIR/storage/db.sqlite"
    php8.2 "$DIR/warm-up.php" >&2
    chmod -R a+rwX "$DIR/storage" "$DIR/bootstrap/cache"
    echo "$DIR/public"
}

check() {
    local i token path BARRIER_DIR=$DIR/storage/barriers
    begin_step "JSON route"
    send_request /json; expect_status 200; expect_header_matches Content-Type '^application/json$'; expect_json .message 'Hello, World!'
    begin_step "JSON PUT with a Bearer token; runningInConsole() is false"
    send_request '/inspect?q=1' -X PUT -H 'Authorization: Bearer fixture' -H 'Content-Type: application/json' -d '{"a":2}'
    expect_status 200; expect_json .method PUT; expect_json .url "$BASE/inspect"; expect_json .input.a 2; expect_json .input.q 1
    expect_json .bearer fixture; expect_json .console false
    begin_step "Blade page at /, with session and XSRF cookies"
    send_request /; expect_status 200; expect_body_contains "action=\"$BASE/notes\""
    expect_header_matches Set-Cookie 'XSRF-TOKEN='; expect_header_matches Set-Cookie 'workload_session='
    extract_match token 'name="_token" value="\K[^"]+'
    begin_step "form without the CSRF token gets 419"
    send_request /notes -d text=x; expect_status 419
    begin_step "form POST, redirect, flash message, Eloquent"
    send_request /notes -d "_token=$token" --data-urlencode "text=Zoë & $RUN_ID"; expect_status 302; expect_redirect "$BASE"
    send_request /; expect_body_contains '<p id="flash">Saved'; expect_body_contains "Zoë &amp; $RUN_ID"
    send_request /; expect_body_excludes 'id="flash"'
    send_request /notes; expect_json '.[0].text' "Zoë & $RUN_ID"
    begin_step "validation error is a 422"
    send_request /notes -H "X-CSRF-TOKEN: $token" -H 'Accept: application/json' -d text=; expect_status 422
    begin_step "session counter, two visitors"
    for i in 1 2 3; do send_request /counter; expect_json .count "$i"; COOKIE_JAR=$TEMP_DIR/second send_request /counter; expect_json .count "$i"; done
    begin_step "1.4 MB image upload"
    make_png "$TEMP_DIR/photo.png" 800 600
    send_request /upload -H 'Accept: application/json' -F "_token=$token" -F "photo=@$TEMP_DIR/photo.png"; expect_status 200
    path=$(jq -r .path "$TEMP_DIR/body")
    begin_step "the upload is served through the public/storage symlink"
    send_request "$path"; expect_status 200; expect_header_matches Content-Type '^image/png'; expect_body_equals "$TEMP_DIR/photo.png"
    rm -f "$DIR/storage/public/${path##*/}"
    check_stream
    check_after_response
    begin_step "the app's own 404, 405 and 500, followed by a successful request"
    send_request /missing -H 'Accept: application/json'; expect_status 404; expect_json 'has("message")' true
    send_request /json -X DELETE; expect_status 405; expect_header_matches Allow GET
    send_request /boom; expect_status 500; expect_body_contains 'Server Error'; expect_body_excludes private-detail
    send_request /json; expect_status 200
    check_no_state_leaks
    begin_step "a login persists only in its visitor's session"
    COOKIE_JAR=$TEMP_DIR/ann send_request /recall; expect_json .user ann; expect_json .session ann; expect_json .shared null
    COOKIE_JAR=$TEMP_DIR/bob send_request '/remember?name=bob'; COOKIE_JAR=$TEMP_DIR/bob send_request /recall; expect_json .user bob
    COOKIE_JAR=$TEMP_DIR/ann send_request /recall; expect_json .user ann
    begin_step "a model's listeners run once on each request"
    for i in 1 2; do send_request /listeners; expect_json .calls 1; done
    check_mode /inspect
    if is_strict; then
        check_dotfile /.env
        begin_step "PHP among the uploads is neither run nor sent"
        echo '<?php echo "ran", "-it";' >"$DIR/storage/public/stray.php"
        for i in /storage/stray.php /storage/stray.php/x; do send_request "$i"; expect_status '403|404'; expect_body_excludes ran-it; done
    fi
}

main "$@"

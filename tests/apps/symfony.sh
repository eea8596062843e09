#!/usr/bin/env bash
# A Symfony 5.4 application in prod mode, from Debian's packages. See lib.sh for usage.
APP=symfony
source "$(dirname "$0")/lib.sh"

setup() {
    install_packages composer php8.2-mbstring php8.2-xml php-symfony-{framework-bundle,twig-bundle,mime,dotenv}
    reset_directory
    copy_app
    cp "$APPS_DIR/probes.php" "$DIR/src"
    generate_autoloader
    mkdir -p "$DIR"/var/{sessions,uploads,barriers,log}
    echo APP_ENV=prod >"$DIR/.env"
    echo private-detail >"$DIR/public/.env"
    head -c 300000 /dev/urandom >"$DIR/var/download.bin"
    php8.2 "$DIR/warm-up.php" >&2
    chmod -R a+rwX "$DIR/var"
    echo "$DIR/public"
}

check() {
    local i BARRIER_DIR=$DIR/var/barriers
    begin_step "JSON route"
    send_request /json; expect_status 200; expect_header_matches Content-Type '^application/json$'; expect_json .message 'Hello, World!'
    begin_step "HEAD"
    send_request /json -I; expect_status 200; expect_header_matches Content-Type '^application/json$'
    begin_step "Twig page, UTF-8 path, generated URLs"
    send_request '/page/Zo%C3%AB%20%26%20co'; expect_status 200; expect_header_matches Content-Type '^text/html; charset=UTF-8$'
    expect_body_contains '<h1>Hello Zoë &amp; co</h1>'; expect_body_contains "href=\"$BASE/json\""; expect_body_contains 'href="/page/n50"'
    begin_step "static file"
    send_request /app.css; expect_status 200; expect_header_matches Content-Type '^text/css'; expect_body_equals "$DIR/public/app.css"
    begin_step "request line: raw path, query, origin, client address"
    send_request '/inspect/a%20b/c.json?x[]=1&x[]=2&q=a+b%26c'; expect_status 200
    expect_json .path '/inspect/a%20b/c.json'; expect_json .base ''; expect_json '.query | tojson' '{"x":["1","2"],"q":"a b&c"}'
    expect_json .origin "$BASE"; expect_json '.ip | length > 0' true; expect_json '.sapi == "cli"' false
    begin_step "form POST, form PUT, JSON PATCH, chunked body"
    send_request /inspect/ -d 'a[b]=1'; expect_json .form.a.b 1; expect_json .body 'a[b]=1'
    send_request /inspect/ -X PUT -d 'a=2'; expect_json .method PUT; expect_json .form.a 2
    send_request /inspect/ -X PATCH -H 'Content-Type: application/json' -d '{"a":3}'; expect_json .body '{"a":3}'
    send_request /inspect/ -H 'Transfer-Encoding: chunked' -d 'a=4'; expect_json .form.a 4
    begin_step "Authorization: Basic and Bearer"
    send_request /inspect/ -u ann:fixture; expect_json .user ann
    send_request /inspect/ -H 'Authorization: Bearer fixture'; expect_json .authorization 'Bearer fixture'; expect_json .user null
    begin_step "two Set-Cookie headers on a 204, sent back"
    send_request /cookies; expect_status 204; send_request /inspect/; expect_json .cookies.one 'a b'; expect_json .cookies.two 'c;d'
    begin_step "session counter, two visitors interleaved with new ones"
    for i in 1 2 3 4; do
        send_request /counter; expect_status 200; expect_json .count "$i"
        COOKIE_JAR=$TEMP_DIR/second send_request /counter; expect_json .count "$i"
        COOKIE_JAR=$TEMP_DIR/new$i send_request /counter; expect_json .count 1; expect_header_matches Set-Cookie '^PHPSESSID='
    done
    begin_step "1.5 MB upload with Expect: 100-continue"
    head -c 1500000 /dev/urandom >"$TEMP_DIR/upload"
    send_request /upload -H 'Expect: 100-continue' -F note=hi -F "doc[file]=@$TEMP_DIR/upload;filename=résumé 1.bin"; expect_status 200
    expect_json .name 'résumé 1.bin'; expect_json .note hi; expect_json .sha256 "$(sha256sum <"$TEMP_DIR/upload" | cut -c1-64)"
    begin_step "no request data persists from earlier requests"
    for i in 1 2 3 4 5 6 7 8; do
        COOKIE_JAR=$TEMP_DIR/bare send_request /inspect/; expect_status 200; expect_header_matches Set-Cookie '^$'
        expect_json '[.query, .form, .cookies, .files, .body, .user, .authorization] | tojson' '[[],[],[],0,"",null,null]'
    done
    check_stream
    check_after_response
    begin_step "BinaryFileResponse, whole and by Range"
    send_request /download; expect_status 200; expect_body_equals "$DIR/var/download.bin"
    send_request /download -r 0-99; expect_status 206; expect_header_matches Content-Range '^bytes 0-99/300000$'
    expect_body_equals <(head -c 100 "$DIR/var/download.bin")
    begin_step "redirect keeps its status"
    send_request /away; expect_status 303; expect_redirect "$BASE/json"
    begin_step "the app's own 404 and 500 pages, followed by a successful request"
    send_request /missing; expect_status 404; expect_body_contains 'An Error Occurred'
    send_request /boom; expect_status 500; expect_body_contains 'An Error Occurred'; expect_body_excludes private-detail
    send_request /json; expect_status 200
    check_no_state_leaks
    check_mode /inspect/
    begin_step "PHP source is never sent"
    for i in /index.php /worker.php /index.php/; do send_request "$i"; expect_body_excludes '<?php'; done
    if is_strict; then
        check_dotfile /.env
    fi
}

main "$@"

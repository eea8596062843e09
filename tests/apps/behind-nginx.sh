#!/usr/bin/env bash
# The reverse proxy example; BASE_URL is the URL of nginx. See lib.sh for usage.
APP=behind-nginx
source "$(dirname "$0")/lib.sh"

setup() { install_packages nginx; reset_directory; copy_app; echo "$DIR"; }

check() {
    begin_step "PHP sees the visitor's address and host, over HTTP/1.1"
    send_request / --interface 127.0.0.2; expect_status 200
    expect_json .address 127.0.0.2; expect_json .host "${BASE#http://}"; expect_json .scheme http; expect_json .protocol HTTP/1.1
    begin_step "a visitor cannot choose their address or scheme"
    send_request / --interface 127.0.0.2 -H 'X-Forwarded-For: 192.0.2.1' -H 'X-Forwarded-Proto: https'
    expect_json .address 127.0.0.2; expect_json .scheme http
    begin_step "the trusted proxy can set the address and scheme"
    send_request / --unix-socket "$DIR/app.sock" -H 'X-Forwarded-For: 192.0.2.1' -H 'X-Forwarded-Proto: https'
    expect_json .address 192.0.2.1; expect_json .scheme https
    begin_step "nginx keeps its connection to rapira"
    # State 03 is "connected".
    grep -q " 03 .* $DIR/app.sock\$" /proc/net/unix || fail "no connection is open"
}

main "$@"

#!/usr/bin/env bash
# The hello example; check needs EXPECT_MODE and a pool of one worker. See lib.sh for usage.
APP=hello
source "$(dirname "$0")/lib.sh"

check() {
    begin_step "the script responds in $EXPECT_MODE mode"
    send_request /; expect_status 200; expect_header_matches Content-Type '^text/plain'; expect_body_contains "Hello from $EXPECT_MODE"
    [[ $EXPECT_MODE == worker ]] || return 0
    begin_step "the script's variables persist between requests"
    local count
    extract_match count 'request \K\d+'
    send_request /any/path; expect_body_contains "request $((count + 1))."
}

main "$@"

#!/usr/bin/env bash
# The server-sent events example. See lib.sh for usage.
APP=sse
source "$(dirname "$0")/lib.sh"

# read_events_until ID [curl options]: reads the stream until event ID arrives, then disconnects.
read_events_until() {
    local id=$1; shift
    : >"$TEMP_DIR/body"
    curl -q -sSN --noproxy '*' -m 10 -D "$TEMP_DIR/headers" -o "$TEMP_DIR/body" "$@" "$BASE/events" &
    local pid=$!
    wait_until grep -qx "id: $id" "$TEMP_DIR/body" || fail "event $id did not arrive"
    kill "$pid" || fail "event $id arrived only when the stream had ended"
    wait "$pid" || true
}

check() {
    begin_step "the page subscribes to the stream"
    send_request /; expect_status 200; expect_body_contains "EventSource('/events')"
    begin_step "events arrive while the stream is open"
    read_events_until 2; expect_header_matches Content-Type '^text/event-stream'; expect_body_contains 'id: 1'; expect_body_contains 'data: '
    begin_step "a stream resumes after Last-Event-ID"
    read_events_until 42 -H 'Last-Event-ID: 41'; expect_body_excludes 'id: 1'
    begin_step "a request succeeds after the stream clients have disconnected"
    send_request /; expect_status 200
}

main "$@"

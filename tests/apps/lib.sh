# shellcheck shell=bash
# Shared functions of the application scripts. Each script sets APP, defines setup and check, and calls main:
#   APP.sh setup DIR            installs packages, builds the app in DIR and prints its document root
#   APP.sh check DIR BASE_URL   runs the scenario; if a step fails, prints its name and exits with status 1
#   APP.sh teardown DIR         stops the processes that setup started
# For check, VERBOSE=1 lists the steps, STRICT=1 adds those that need deny rules, and
# EXPECT_MODE=classic|worker asserts the execution mode. The passwords are fixed, so listen only on loopback.
set -euo pipefail
export LC_ALL=C.UTF-8 PATH=$PATH:/usr/sbin

APPS_DIR=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
REPO_DIR=$(realpath "$APPS_DIR/../..")
CHECK_TIMEOUT=28
CURL_OPTIONS=() # for every send_request

die() { echo "$APP: $*" >&2; exit 2; }
install_packages() { "$REPO_DIR/packaging/need-packages.sh" curl jq php8.2-cli "$@"; }
find_free_port() { php8.2 -r 'echo explode(":", stream_socket_get_name(stream_socket_server("tcp://127.0.0.1:0"), false))[1];'; }

# wait_until COMMAND...: repeats COMMAND until it succeeds, with a timeout of 30 seconds.
wait_until() {
    local deadline=$((SECONDS + 30))
    until "$@"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.05
    done
}

# Copies the app's fixture and its example into DIR, as a user copies an example into a project.
copy_app() {
    local source_dir
    for source_dir in "$APPS_DIR/$APP" "$REPO_DIR/examples/$APP"; do
        [[ ! -d $source_dir ]] || cp -R --preserve=timestamps "$source_dir/." "$DIR"
    done
    chmod -R a+rX "$DIR"
}

# Generates an authoritative class map, as in production. Debian's chained autoloaders are slower, and would
# overstate the gain from preloading. composer.json requires no packages, so nothing is downloaded.
generate_autoloader() {
    COMPOSER_ALLOW_SUPERUSER=1 COMPOSER_HOME=$DIR/.composer \
        php8.2 /usr/bin/composer install --working-dir="$DIR" --classmap-authoritative --no-interaction --quiet >&2
}

# Empties DIR, but only if an earlier setup of this app created it.
reset_directory() {
    [[ -e $DIR/.workload-$APP || -z $(ls -A "$DIR") ]] || die "$DIR is not empty and is not a $APP workload"
    find "$DIR" -mindepth 1 -delete
    touch "$DIR/.workload-$APP"
    chmod 755 "$DIR"
}

begin_check() {
    [[ -e $DIR/.workload-$APP ]] || die "run setup on $DIR first"
    BASE=${1%/} STEP=start STEP_COUNT=0 STATUS_CODE=none SECONDS=0
    RUN_ID=$(date +%s)$RANDOM
    TEMP_DIR=$(mktemp -d "$DIR/check.XXXXXX")
    COOKIE_JAR=$TEMP_DIR/jar
    touch "$TEMP_DIR/headers" "$TEMP_DIR/body"
    trap 'rm -rf "$TEMP_DIR"' EXIT
    set -E
    trap 'fail "command failed: $BASH_COMMAND"' ERR
}
end_check() { echo "$APP: $STEP_COUNT passed, 0 failed"; }
begin_step() { STEP=$1; STEP_COUNT=$((STEP_COUNT + 1)); [[ -z ${VERBOSE:-} ]] || echo "  $STEP" >&2; }
is_strict() { [[ ${STRICT:-0} == 1 ]]; }
fail() {
    ((BASH_SUBSHELL == 0)) || exit 1
    { echo "FAIL $APP step '$STEP': $*"; sed 's/^/  < /' "$TEMP_DIR/headers"; head -c 400 "$TEMP_DIR/body" | tr -cd '[:print:]\n'; echo; } >&2
    exit 1
}

# send_request PATH [curl options]. Redirects are never followed, so only BASE_URL is
# contacted. All the requests of one check share a timeout of CHECK_TIMEOUT seconds.
send_request() {
    local path=$1 remaining_seconds=$((CHECK_TIMEOUT - SECONDS)); shift
    ((remaining_seconds > 0)) || fail "the scenario timed out"
    : >"$TEMP_DIR/headers"; : >"$TEMP_DIR/body"
    STATUS_CODE=$(curl -q -sSg --noproxy '*' -m "$remaining_seconds" -b "$COOKIE_JAR" -c "$COOKIE_JAR" -D "$TEMP_DIR/headers" -o "$TEMP_DIR/body" \
        -w '%{http_code}' "${CURL_OPTIONS[@]}" "$@" "$BASE$path" 2>"$TEMP_DIR/err") || fail "$path: $(<"$TEMP_DIR/err")"
}
get_header() { tr -d '\r' <"$TEMP_DIR/headers" | sed -n "s/^$1: *//Ip"; }
expect_status() { [[ $STATUS_CODE =~ ^($1)$ ]] || fail "status $STATUS_CODE, expected $1"; }
expect_body_contains() { grep -qaF -- "$1" "$TEMP_DIR/body" || fail "body does not contain: $1"; }
expect_body_excludes() { ! grep -qaF -- "$1" "$TEMP_DIR/body" || fail "body must not contain: $1"; }
expect_header_matches() { [[ $(get_header "$1") =~ $2 ]] || fail "$1 is '$(get_header "$1")', expected /$2/"; }
expect_body_equals() { cmp -s "$TEMP_DIR/body" "$1" || fail "body differs from $1"; }
expect_redirect() {
    local location; location=$(get_header Location)
    [[ $location == "$1" || $BASE$location == "$1" ]] || fail "Location is '$location', expected '$1'"
}
# extract_match VARIABLE PCRE: assigns the first match in the body to VARIABLE.
extract_match() {
    local found; found=$(grep -oaP -- "$2" "$TEMP_DIR/body" | sed -n 1p) || true
    [[ -n $found ]] || fail "body has no match for $2"
    printf -v "$1" %s "$found"
}
expect_json() {
    local actual; actual=$(jq -r "$1" "$TEMP_DIR/body" 2>&1) || fail "not JSON: $actual"
    [[ $actual == "$2" ]] || fail "$1 is '$actual', expected '$2'"
}
make_png() { php8.2 "$APPS_DIR/make-png.php" "$@"; }

# The app waits up to 5 s for a barrier file, which the check creates only after it has
# received the first bytes. This verifies the order of events without measuring time.
check_stream() {
    begin_step "streamed response: first chunk arrives while the script still runs"
    : >"$TEMP_DIR/headers"; : >"$TEMP_DIR/body"
    curl -q -sSN --noproxy '*' -m 7 -D "$TEMP_DIR/headers" -o "$TEMP_DIR/body" "$BASE/stream?barrier=s$RUN_ID" &
    local pid=$!
    wait_until grep -q first "$TEMP_DIR/body" || fail "no output"
    touch "$BARRIER_DIR/s$RUN_ID"
    wait "$pid" || fail "curl failed"
    [[ $(<"$TEMP_DIR/body") == $'first\nreleased' ]] || fail "the output was buffered until the script ended"
}
check_after_response() {
    begin_step "work after the response does not delay the client (fastcgi_finish_request)"
    send_request "/later?barrier=t$RUN_ID"; expect_status 200; expect_body_contains accepted
    touch "$BARRIER_DIR/t$RUN_ID"
    wait_until test -s "$BARRIER_DIR/t$RUN_ID.done" || fail "the work after the response never ran"
    [[ $(<"$BARRIER_DIR/t$RUN_ID.done") == released ]] || fail "the client waited for the script to end"
    rm -f "$BARRIER_DIR"/?"$RUN_ID"*
}

check_dotfile() {
    begin_step "dotfiles are denied"
    send_request "$1"; expect_status '403|404'; expect_body_excludes private-detail
}
# The app's /inspect reports its mode, and the number of /inspect requests since it booted.
check_mode() {
    [[ -n ${EXPECT_MODE:-} ]] || return 0
    begin_step "mode is $EXPECT_MODE"
    send_request "$1"; expect_json .mode "$EXPECT_MODE"
    if [[ $EXPECT_MODE == worker ]]; then
        local i
        for ((i = 0; i < 100; i++)); do [[ $(jq .served "$TEMP_DIR/body") == 1 ]] || break; send_request "$1"; done
        expect_json '.served > 1' true
    else
        expect_json .served 1
    fi
}
# The app's /remember?name=N stores N in each kind of request state that the framework has, and
# /recall returns that state. In a pool of one worker, any leak is visible.
check_no_state_leaks() {
    begin_step "a visitor never sees the framework state of another, even after an exit"
    local ending
    COOKIE_JAR=$TEMP_DIR/before send_request /recall; expect_status 200; cp "$TEMP_DIR/body" "$TEMP_DIR/initial-state"
    for ending in return exit return; do
        COOKIE_JAR=$TEMP_DIR/ann send_request "/remember?name=ann&ending=$ending"; expect_status 200; expect_json 'all(. == "ann")' true
        rm -f "$TEMP_DIR/after"
        COOKIE_JAR=$TEMP_DIR/after send_request /recall; expect_status 200; expect_body_equals "$TEMP_DIR/initial-state"
        [[ $(get_header Set-Cookie) != *visitor=* ]] || fail "received another visitor's cookie"
    done
}

# These defaults suit an app that has nothing to build or stop.
setup() { install_packages; reset_directory; copy_app; echo "$DIR"; }
teardown() { :; }

main() {
    case ${1:-}:$# in
        setup:2) umask 022; mkdir -p "$2"; DIR=$(realpath "$2"); setup ;;
        check:3) DIR=$(realpath "$2"); begin_check "$3"; check; end_check ;;
        teardown:2) DIR=$(realpath -m "$2"); teardown ;;
        *) die "usage: $0 setup DIR | check DIR BASE_URL | teardown DIR" ;;
    esac
}

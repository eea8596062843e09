#!/usr/bin/env bash
# Serves real applications and every example with rapira, and runs an end-to-end scenario on each.
#   run.sh [SCENARIO...]   a name or a name prefix, such as "symfony"; the default is all scenarios
# RAPIRA names the binary (default ./rapira). VERBOSE=1 lists the steps.
APP=apps
source "$(dirname "$0")/lib.sh"

SCENARIOS=(hello-classic hello-worker sse behind-nginx behind-caddy behind-haproxy symfony-classic symfony-worker
    laravel-classic laravel-worker wordpress wordpress-multisite mediawiki symfony-preload laravel-preload wordpress-preload mediawiki-preload)
export RAPIRA=${RAPIRA:-./rapira}

# start_rapira ARG...: starts rapira and waits for its readiness notification.
start_rapira() {
    local user=()
    ((EUID != 0)) || user=(--user www-data)
    mkfifo "$WORK_DIR/ready"
    "$RAPIRA" serve "${user[@]}" --ready-fd 3 --listen "$LISTEN" "$@" 3>"$WORK_DIR/ready" 2>"$WORK_DIR/log" &
    SERVER_PIDS+=($!)
    read -rt 30 <"$WORK_DIR/ready" || die "rapira did not become ready"
}

# Runs the example's nginx.conf with the scenario's port and socket.
start_nginx() {
    sed -i "s|/run/rapira/app.sock|$DIR/app.sock|; s|127.0.0.1:8080|$ADDRESS|" "$DIR/nginx.conf"
    cp "$APPS_DIR/nginx-main.conf" "$DIR"
    nginx -e stderr -p "$DIR" -c nginx-main.conf 2>>"$WORK_DIR/log" &
    SERVER_PIDS+=($!)
    wait_until test -s "$DIR/nginx.pid" || die "nginx did not start" # nginx writes this file after listen()
}

# Runs the example's Caddyfile with the scenario's port, socket and certificate, and without the admin API or a port 80 listener.
start_caddy() {
    sed -i "s|/run/rapira/app.sock|$DIR/app.sock|; s|^example.com {|localhost:${ADDRESS#*:} {\nbind 127.0.0.1\ntls $DIR/cert.pem $DIR/key.pem|" "$DIR/Caddyfile"
    sed -i '1i {\nadmin off\nauto_https disable_redirects\n}' "$DIR/Caddyfile"
    HOME=$WORK_DIR XDG_CONFIG_HOME=$WORK_DIR XDG_DATA_HOME=$WORK_DIR caddy run --config "$DIR/Caddyfile" 2>>"$WORK_DIR/log" &
    TLS_PROXY_PID=$!
    wait_until grep -q 'serving initial configuration' "$WORK_DIR/log" || die "Caddy did not start"
}

# Runs the example's haproxy.cfg with the scenario's port, socket and certificate, as the current user.
start_haproxy() {
    sed -i "s|/run/rapira/app.sock|$DIR/app.sock|; s|bind :443|bind $ADDRESS|; s|/etc/haproxy/site.pem|$DIR/site.pem|; /^ *\(user\|group\) /d" "$DIR/haproxy.cfg"
    haproxy -db -f "$DIR/haproxy.cfg" 2>>"$WORK_DIR/log" &
    TLS_PROXY_PID=$!
    wait_until curl -q -sk --noproxy '*' -o /dev/null "https://$ADDRESS/" || die "HAProxy did not start"
}

# Serves DIR through the symlink "current".
start_preloading_rapira() {
    local root=$WORK_DIR/current${ROOT#"$DIR"} entrypoint
    entrypoint=("$root")
    [[ $APP == wordpress || $APP == mediawiki ]] || entrypoint=(--root "$root" "$root/index.php")
    [[ $APP != wordpress ]] || ((EUID != 0)) || chown -Rh www-data "$ROOT" # WordPress installs plugins only if it owns its files
    ln -s "$DIR" "$WORK_DIR/current"
    printf '[supervisor]\npidfile = "%s"\n' "$WORK_DIR/pid" >>"$DIR/rapira.toml"
    start_rapira --config "$DIR/rapira.toml" --classic --preload "${entrypoint[@]}"
}

# Repeats the application's check with preloaded classes, and after each kind of change. Prints one line per check.
run_preload_checks() {
    local action actions=(learning)
    case $APP in
        symfony | laravel) actions+=(deploy edit) ;;
        wordpress) actions+=(plugin) ;;
    esac
    for action in "${actions[@]}"; do
        if [[ $action == deploy ]]; then
            "$APPS_DIR/$APP.sh" setup "$WORK_DIR/release2" >/dev/null
            ln -s release2 "$WORK_DIR/next"
            mv -T "$WORK_DIR/next" "$WORK_DIR/current"
        fi
        "$APPS_DIR/preload.sh" "$APP" "$WORK_DIR/current" "$BASE_URL" "$WORK_DIR/pid" "$action"
        STRICT=1 "$APPS_DIR/$APP.sh" check "$WORK_DIR/current" "$BASE_URL"
    done
}

# A worker-mode pool has one worker, so that each request sees any state that the previous one leaked.
start_servers() {
    local config=(--config "$DIR/rapira.toml")
    case $1 in
        hello-classic) start_rapira --classic "$DIR/index.php" ;;
        hello-worker) start_rapira --processes 1 "$DIR/worker.php" ;;
        sse) start_rapira "${config[@]}" ;;
        behind-nginx) LISTEN=unix:$DIR/app.sock start_rapira "${config[@]}"; start_nginx ;;
        behind-caddy | behind-haproxy)
            LISTEN=unix:$DIR/app.sock start_rapira "${config[@]}"
            "start_${1#behind-}"
            BASE_URL=https://localhost:${ADDRESS#*:}
            ;;
        *-preload) start_preloading_rapira ;;
        *-classic) start_rapira "${config[@]}" --preload=false --classic "$ROOT/index.php" ;;
        *-worker) start_rapira "${config[@]}" --processes 1 ;;
        wordpress* | mediawiki) start_rapira "${config[@]}" "$ROOT" ;;
    esac
}

end_scenario() {
    local result=$? pid
    if [[ -n ${TLS_PROXY_PID:-} ]]; then
        kill "$TLS_PROXY_PID" || result=1
        wait "$TLS_PROXY_PID" || true # the exit status after SIGTERM depends on the proxy
    fi
    for pid in "${SERVER_PIDS[@]}"; do
        kill -QUIT "$pid" || true # unlike TERM, QUIT does not force an exit after Ctrl-C
        wait "$pid" || { echo "FAIL $APP: a server exited with status $?" >&2; result=1; }
    done
    "$APPS_DIR/$APP.sh" teardown "$DIR" || result=1
    ((result == 0)) || tail -n 20 "$WORK_DIR/log" >&2
    rm -rf "$WORK_DIR"
    exit "$result"
}

# Must run in a subshell, and prints the number of steps that passed.
run_scenario() {
    local mode=${1##*-}
    [[ $mode == classic || $mode == worker || $mode == preload ]] || mode=
    APP=${1%-"$mode"} SERVER_PIDS=()
    WORK_DIR=$(mktemp -d -t rapira-apps.XXXXXX)
    DIR=$WORK_DIR/app
    trap end_scenario EXIT
    chmod 755 "$WORK_DIR"
    touch "$WORK_DIR/log"
    ROOT=$("$APPS_DIR/$APP.sh" setup "$DIR")
    ADDRESS=127.0.0.1:$(find_free_port)
    LISTEN=$ADDRESS BASE_URL=http://$ADDRESS
    start_servers "$1" >&2
    {
        STRICT=1 EXPECT_MODE=${mode/preload/classic} "$APPS_DIR/$APP.sh" check "$DIR" "$BASE_URL"
        [[ $mode != preload ]] || run_preload_checks
    } | awk '{ step_count += $2 } END { print step_count }'
}

selected=()
for prefix in "${@:-}"; do
    previous_count=${#selected[@]}
    for name in "${SCENARIOS[@]}"; do
        [[ $name != "$prefix"* ]] || selected+=("$name")
    done
    ((${#selected[@]} > previous_count)) || die "no scenario starts with '$prefix'; the scenarios are: ${SCENARIOS[*]}"
done
[[ -x $RAPIRA ]] || die "$RAPIRA is not executable: run make, or set RAPIRA"

passed=0 failed=0
for name in "${selected[@]}"; do
    # In a condition, bash would ignore "set -e" for the whole scenario.
    set +e
    steps=$(set -e; run_scenario "$name")
    result=$?
    set -e
    if ((result == 0)); then
        echo "ok    $name ($steps steps)"
        passed=$((passed + steps))
    else
        echo "FAIL  $name"
        failed=$((failed + 1))
    fi
done
echo "$passed passed, $failed failed"
((failed == 0))

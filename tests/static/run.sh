#!/usr/bin/env bash
# Runs each scenario on the static binary, in a root directory that has no libraries and no other programs.
#   run.sh [SCENARIO...]   extensions, mediawiki or wordpress; the default is all three
# RAPIRA_STATIC names the binary (default ./rapira-static). VERBOSE=1 lists the steps.
# shellcheck source-path=SCRIPTDIR
APP=static
source "$(dirname "$0")/../apps/lib.sh"

RAPIRA_STATIC=${RAPIRA_STATIC:-./rapira-static}
declare -A SCENARIO_SCRIPTS=([extensions]=static/extensions.sh [mediawiki]=apps/mediawiki.sh [wordpress]=apps/wordpress.sh)

# Besides the binary, the root gets only one user, and the data files to which the application has symlinks.
create_root() {
    install -D "$RAPIRA_STATIC" "$ROOT_DIR/rapira"
    mkdir -p "$ROOT_DIR"/{proc,dev,etc,"$DIR"}
    getent passwd www-data >"$ROOT_DIR/etc/passwd"
    getent group www-data >"$ROOT_DIR/etc/group"
    chmod 1777 "$ROOT_DIR/tmp"
    find "$DIR" -type l -printf '%l\0' | { grep -z ^/usr/share/ || true; } | xargs -0r cp -RL --parents -t "$ROOT_DIR"
}

# start_rapira ARG...: the mounts exist only in the server's mount namespace.
start_rapira() {
    mkfifo "$WORK_DIR/ready"
    # shellcheck disable=SC2016
    unshare --mount sh -ec 'for path in /proc /dev "$1"; do mount --rbind "$path" "$0$path"; done; shift; exec env -i "$@"' \
        "$ROOT_DIR" "$DIR" "$(command -v chroot)" "$ROOT_DIR" \
        /rapira serve --user www-data --ready-fd 3 "$@" 3>"$WORK_DIR/ready" >"$WORK_DIR/log" 2>&1 &
    SERVER_PID=$!
    read -rt 30 <"$WORK_DIR/ready" || die "rapira did not become ready"
}

end_scenario() {
    local result=$?
    [[ -z ${SERVER_PID:-} ]] || { kill -QUIT "$SERVER_PID" && wait "$SERVER_PID"; } || result=1
    "$SCRIPT" teardown "$DIR" || result=1
    ((result == 0)) || tail -n 20 "$WORK_DIR/log" >&2
    rm -rf --one-file-system "$WORK_DIR"
    exit "$result"
}

run_scenario() (
    local address document_root options=(--processes 2)
    SCRIPT=$REPO_DIR/tests/${SCENARIO_SCRIPTS[$1]}
    WORK_DIR=$(mktemp -d /tmp/rapira-static.XXXXXX)
    DIR=$WORK_DIR/app ROOT_DIR=$WORK_DIR/root
    trap end_scenario EXIT
    chmod 755 "$WORK_DIR"
    touch "$WORK_DIR/log"
    document_root=$("$SCRIPT" setup "$DIR")
    address=127.0.0.1:$(find_free_port)
    [[ ! -f $DIR/rapira.toml ]] || options+=(--config "$DIR/rapira.toml")
    create_root
    start_rapira "${options[@]}" --listen "$address" --classic "$document_root"
    STRICT=1 "$SCRIPT" check "$DIR" "http://$address"
)

((EUID == 0)) || die "chroot needs root"
[[ -x $RAPIRA_STATIC ]] || die "$RAPIRA_STATIC is not a program: run make static, or set RAPIRA_STATIC"
(($# > 0)) || set -- extensions mediawiki wordpress
for name; do [[ -v SCENARIO_SCRIPTS[$name] ]] || die "unknown scenario '$name'; there are: ${!SCENARIO_SCRIPTS[*]}"; done
umask 022
for name; do run_scenario "$name"; done

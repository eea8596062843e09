#!/usr/bin/env bash
# Uses the extensions that applications require, with a private PostgreSQL and a private Redis. See ../apps/lib.sh for usage.
# shellcheck source-path=SCRIPTDIR
APP=extensions
source "$(dirname "$0")/../apps/lib.sh"

# run_postgresql_tool NAME ARG...
run_postgresql_tool() {
    local directories=(/usr/lib/postgresql/*/bin)
    runuser -u postgres -- env -C / "${directories[-1]}/$1" "${@:2}" >>"$DIR/services.log" 2>&1 ||
        die "$1 failed: $(tail "$DIR/services.log")"
}

# The server requires TLS and a SCRAM password, which use the OpenSSL inside the binary.
start_postgresql() {
    local data_dir=$DIR/postgresql
    install -d -o postgres "$data_dir"
    echo fixture >"$DIR/password"
    run_postgresql_tool initdb -D "$data_dir" --no-sync --encoding=UTF8 --pwfile="$DIR/password"
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=127.0.0.1 \
        -keyout "$data_dir/server.key" -out "$data_dir/server.crt" 2>>"$DIR/services.log"
    chown postgres "$data_dir/server.key"
    cp "$data_dir/server.crt" "$DIR"
    echo 'hostssl all all 127.0.0.1/32 scram-sha-256' >"$data_dir/pg_hba.conf"
    run_postgresql_tool pg_ctl start -D "$data_dir" -o "-h 127.0.0.1 -p $1 -k '' -F -l"
}

run_redis_command() { redis-cli -h 127.0.0.1 -p "$(jq .redis "$DIR/ports.json")" "$@"; }

setup() {
    local postgresql_port redis_port
    install_packages postgresql redis-server openssl gettext fonts-dejavu-core
    teardown
    reset_directory
    cp -R "$REPO_DIR/tests/static/extensions" "$DIR/www"
    cp /usr/share/fonts/truetype/dejavu/DejaVuSans.ttf "$DIR/font.ttf"
    mkdir -p "$DIR/locale/de/LC_MESSAGES"
    cp -R /usr/lib/locale/C.utf8 "$DIR/locale/de_DE.UTF-8" # gettext translates only in a locale that exists.
    msgfmt -o "$DIR/locale/de/LC_MESSAGES/app.mo" "$DIR/www/de.po"
    postgresql_port=$(find_free_port)
    start_postgresql "$postgresql_port"
    redis_port=$(find_free_port)
    echo "{\"postgresql\": $postgresql_port, \"redis\": $redis_port}" >"$DIR/ports.json"
    redis-server --bind 127.0.0.1 --port "$redis_port" --dir "$DIR" --save '' --daemonize yes --pidfile "$DIR/redis.pid" >&2
    wait_until run_redis_command ping >>"$DIR/services.log" 2>&1 || die "Redis did not start"
    echo "$DIR/www"
}

teardown() {
    [[ ! -s $DIR/postgresql/postmaster.pid ]] || run_postgresql_tool pg_ctl stop -D "$DIR/postgresql" -m immediate
    [[ ! -s $DIR/redis.pid ]] || run_redis_command shutdown nosave
}

# expect_probe NAME EXPECTED_BODY
expect_probe() {
    begin_step "$1"
    send_request "/index.php?probe=$1"; expect_status 200; expect_body_equals <(printf %s "$2")
}

check() {
    expect_probe pdo_pgsql 'Zoë 42 TLS 23505'
    expect_probe redis '{"name":"Zoë"} 1'
    [[ $(run_redis_command get counter) == 1 ]] || fail "Redis does not have the key that the script wrote"
    expect_probe redis_session 1
    expect_probe redis_session 2
    [[ $(run_redis_command keys 'PHPREDIS_SESSION:*' | grep -c .) == 1 ]] || fail "Redis does not have the session"
    expect_probe apcu 1
    expect_probe apcu 2
    expect_probe bcmath 18446744073709551616
    expect_probe exif 6
    expect_probe gd 'image/jpeg 32x24 image/png 32x24 image/webp 32x24'
    expect_probe freetype drawn
    expect_probe gettext Grüße
    expect_probe intl '1.234,50 Montag, 1. Juli 2024 um 14:00 xn--bcher-kva.test Moskva a,ä,z'
    expect_probe sockets ping
    expect_probe sqlite3 42
    expect_probe zip 'secret text'
    if dpkg --compare-versions "$(uname -r)" ge 6.1 && grep -qsv '\[deny\]' /sys/kernel/mm/transparent_hugepage/shmem_enabled; then
        expect_probe huge_pages 'huge pages cover only the used memory'
    fi
}

main "$@"

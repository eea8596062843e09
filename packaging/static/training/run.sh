#!/bin/sh
# run.sh PHP_CGI: runs the training workload, which needs no optional extension, database or network.
# php-cgi -T repeats a whole request, from start-up to shutdown, in one process with one OPcache.
set -eu
php_cgi=$1
source_directory=$(dirname "$(realpath "$0")")
site=$(mktemp -d)
trap 'rm -rf "$site"' EXIT
cp "$source_directory"/*.php "$site"

# send_requests COUNT SCRIPT URI [PHP_OPTION...]: fails unless every response is complete.
send_requests() {
    count=$1 script=$2 uri=$3
    shift 3
    env -i REDIRECT_STATUS=200 REQUEST_METHOD=GET SERVER_PROTOCOL=HTTP/1.1 SERVER_NAME=training.test SERVER_PORT=80 \
        REMOTE_ADDR=192.0.2.1 DOCUMENT_ROOT="$site" SCRIPT_FILENAME="$site/$script" SCRIPT_NAME="/$script" \
        REQUEST_URI="$uri" HTTP_HOST=training.test HTTP_USER_AGENT='Mozilla/5.0 (X11; Linux x86_64)' \
        HTTP_ACCEPT='text/html,application/json;q=0.9,*/*;q=0.8' HTTP_ACCEPT_LANGUAGE='de-CH,de;q=0.9,en;q=0.5' \
        HTTP_COOKIE='theme=dark; PHPSESSID=training0123456789' QUERY_STRING="${uri#*\?}" \
        "$php_cgi" -n -d opcache.file_update_protection=0 -d session.save_path="$site" -d error_reporting=-1 "$@" \
        -T "$count" "$site/$script" </dev/null >"$site/output" 2>"$site/errors" || true
    if [ "$(grep -ac '^complete$' "$site/output")" != "$count" ] || grep -aqE '(Warning|Deprecated|error)</b>' "$site/output"; then
        echo "training: $script failed for $uri" >&2
        tail -c 2000 "$site/output" "$site/errors" >&2
        exit 1
    fi
}

send_requests 1 generate.php /
send_requests 20000 minimal.php '/?name=world&page=2'
send_requests 300 procedural.php '/archive/2024/05/?order=title&tag=news'
for uri in '/products/17?currency=EUR' '/api/products?limit=12&sort=name' '/missing?from=mail'; do
    send_requests 500 framework.php "$uri"
    send_requests 500 framework.php "$uri" -d opcache.preload="$site/preload.php" -d opcache.preload_user="$(id -un)"
done

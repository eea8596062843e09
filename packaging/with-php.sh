#!/bin/sh
# with-php.sh PHP_CONFIG GO ARG...: runs a go command with the cgo flags for that PHP.
# With STATIC=1 they are those for linking it statically.
set -eu
config=$1
shift

fail() {
    echo "rapira needs $*" >&2
    exit 1
}

required=$(sed -n 's/^go //p' go.mod)
found=$(GOTOOLCHAIN=local "$1" env GOVERSION 2>/dev/null | sed 's/^go//')
[ "$(printf '%s\n' "$required" "$found" | sort -V | head -n 1)" = "$required" ] ||
    fail "Go $required or newer, and found ${found:-none}"
command -v "$config" >/dev/null ||
    fail "PHP 8.2 to 8.6 with its headers and libphp (on Debian: php-dev and libphp-embed), and found no $config; set PHP_CONFIG"

headers=$("$config" --include-dir)
! grep -q '^#define ZTS 1' "$headers/main/php_config.h" ||
    fail "a non-thread-safe (NTS) PHP, and the one of $config is thread-safe (ZTS)"

lib=$("$config" --prefix)/lib
# Debian keeps one libphp for each version.
name=php$("$config" --version | cut -d. -f1,2)
[ -e "$lib/lib$name.so" ] || name=php

CGO_CFLAGS="${CGO_CFLAGS:--O2 -g} $("$config" --includes | sed 's/^-I/-isystem /; s/ -I/ -isystem /g')"
CGO_LDFLAGS="${CGO_LDFLAGS:-} -L$lib -l$name"
if [ -n "${STATIC:-}" ]; then
    CGO_CFLAGS="$CGO_CFLAGS -DRAPIRA_STATIC"
    CGO_LDFLAGS="$CGO_LDFLAGS -Wl,--wrap=zend_set_timeout,--wrap=popen,--wrap=posix_spawnp $("$config" --ldflags) $("$config" --libs)"
elif [ "$lib" != /usr/lib ]; then
    CGO_LDFLAGS="$CGO_LDFLAGS -Wl,-rpath,$lib"
fi
export CGO_CFLAGS CGO_LDFLAGS CGO_ENABLED=1
exec "$@"

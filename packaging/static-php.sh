#!/bin/bash
# Builds a static libphp and prints the path of its php-config. Link with
#
#     -static -L$(php-config --prefix)/lib -lphp $(php-config --ldflags) $(php-config --libs)
#
# Before PHP 8.5 the program must register OPcache's zend_extension_entry itself.
# docs/static-binary.md describes the variables PHP_VERSION, PHP_SRC, EXTENSIONS and PGO.
#
# Each stage (a library, PHP's configured source, the profile, libphp) is cached under a hash of its inputs.
# shellcheck source-path=SCRIPTDIR
set -euo pipefail
shopt -s inherit_errexit
exec 3>&1 >&2
unset MFLAGS DESTDIR INSTALL_ROOT CFLAGS CXXFLAGS LDFLAGS LIBS PKG_CONFIG_PATH
MAKEFLAGS="-s -j$(nproc) V=0 LIBTOOLFLAGS=--silent"
export MAKEFLAGS LC_ALL=C TZ=UTC CC=${CC:-cc} CXX=${CXX:-c++} CPPFLAGS=

here=$(dirname "$(realpath "$0")")
cache=$(realpath -m "${XDG_CACHE_HOME:-$HOME/.cache}/rapira")

die() { echo "static-php.sh: $*" >&2; exit 1; }
hash_values() { printf '%s\n' "$@" | sha256sum | cut -c1-12; }
hash_files() { cat "$@" | sha256sum | cut -c1-12; }

source "$here/static/sources.sh"
source "$here/static/extensions.sh"
source "$here/static/libraries.sh"
source "$here/static/php.sh"
source "$here/static/profile.sh"

pgo=${PGO:-1}
[[ $pgo == [01] || -f $pgo ]] || die "PGO: \"$pgo\" is not 0, 1 or the path of a profile"
select_extensions
command -v apt-get >/dev/null || die "needs Debian or a derivative, for its source packages and for ${packages[*]}"
"$here/need-packages.sh" "${packages[@]}"

mkdir -p "$cache"
exec 4>"$cache/static-php.lock"
flock 4
update_source_index
select_php_source
toolchain=$($CC --version; uname -m)
for library in "${libraries[@]}"; do require_library "$library"; done

php_cache=$cache/${php_name//[^a-zA-Z0-9.]/-}-$(hash_values "$php_source_id" "${pecl_sources[@]}" "$toolchain" \
    "${configure_options[@]}" "$(list_library_directories | sed 's|/lib$||; s|.*/||')" "$(declare -f unpack_php configure_php)")
php_tree=$php_cache/source
if [ ! -e "$php_cache/configured" ]; then
    echo "Configuring $php_name in $php_cache"
    configure_php
fi
restore_removed_header

case $pgo in
0) profile= ;;
1)
    profile=$php_cache/profile-$(hash_files "$here/static/php.mk" "$here"/static/training/*).tar
    [ -f "$profile" ] || record_profile "$profile"
    echo "The profile is $profile"
    ;;
*) profile=$(realpath "$pgo") ;;
esac

variant=$(hash_values "$(hash_files "$here/static/php.mk" ${profile:+"$profile"})" "$(declare -f compile_with_profile)")
output=$php_cache/libphp-$(hash_values "$variant" "$(hash_files "$here"/static/{host,huge-pages}.c)" "$(declare -f install_php)")
if [ ! -x "$output/bin/php-config" ]; then
    echo "Compiling $php_name into $output"
    if [ -n "$profile" ]; then compile_with_profile "$profile" "$variant"; else make_php "$variant" '' libphp.a; fi
    install_php "$output"
fi
echo "$output/bin/php-config" >&3

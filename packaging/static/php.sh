# Part of static-php.sh: unpacks, configures, compiles and installs PHP. The configured source and its
# objects stay in $php_tree, so a failed build resumes and a new profile recompiles only what uses it.
# shellcheck shell=bash disable=SC2016,SC2030,SC2031,SC2086

# Sets php_source, php_name and php_source_id from PHP_SRC or PHP_VERSION, and pecl_sources.
select_php_source() {
    local name
    if [ -z "${PHP_SRC:-}" ]; then
        [[ ${PHP_VERSION:-} =~ ^([0-9]+\.[0-9]+)?$ ]] || die "PHP_VERSION: \"$PHP_VERSION\" is not a series such as 8.4"
        php_source=$(find_newest_source "php${PHP_VERSION:-[0-9]+\\.[0-9]+}") ||
            die "apt has no source of PHP ${PHP_VERSION:-}; PHP_SRC takes a directory or a tarball"
        php_name=$php_source php_source_id=$php_source
    elif [ -d "$PHP_SRC" ]; then
        php_source=$(realpath "$PHP_SRC") php_name=$(basename "$php_source")
        php_source_id=$(find "$php_source" -name .git -prune -o -type f -printf '%P %s %T@\n' | sort)
    else
        [ -f "$PHP_SRC" ] || die "PHP_SRC: \"$PHP_SRC\" is not a directory or a tarball"
        php_source=$(realpath "$PHP_SRC") php_name=$(basename "${php_source%.tar*}")
        php_source_id=$(sha256sum <"$php_source")
    fi
    pecl_sources=()
    for name in "${pecl_extensions[@]}"; do
        pecl_sources+=("$(find_newest_source "php-$name")") || die "apt has no source package php-$name"
    done
}

unpack_php() {
    local source name
    if [ -z "${PHP_SRC:-}" ]; then
        # Security fixes only: the other patches tie PHP to Debian, and to the host's time zones.
        unpack_source "$php_source" "$php_tree" '/CVE-\|GHSA-/!d'
    elif [ -d "$php_source" ]; then
        cp -a "$php_source" "$php_tree"
        [ ! -f "$php_tree/Makefile" ] || make -C "$php_tree" distclean
        [ ! -s "$php_tree/.pc/applied-patches" ] || dpkg-source -q --after-build --unapply-patches "$php_tree"
    else
        mkdir "$php_tree"
        tar -xf "$php_source" -C "$php_tree" --strip-components=1 --no-same-owner
    fi
    [ -f "$php_tree/main/php_version.h" ] || die "$php_source is not PHP's source"
    for source in "${pecl_sources[@]}"; do
        name=${source%=*} name=${name#php-}
        unpack_source "$source" pecl
        mv pecl/"$name"-*/ "$php_tree/ext/$name"
        rm -r pecl
    done
}

configure_php() (
    rm -rf "$php_cache"
    mkdir "$php_cache"
    cd "$php_cache"
    unpack_php
    cd "$php_tree"
    ./buildconf --force
    # Go links a static binary at a fixed address, so position-independent code would only be slower.
    # The linker flag is in CFLAGS, because configure clears LDFLAGS for some of its tests.
    export CFLAGS="-O2 -fno-pie -no-pie -ffile-prefix-map=$cache=."
    CXXFLAGS=$CFLAGS PHP_UNAME=Linux PROG_SENDMAIL=/usr/sbin/sendmail PKG_CONFIG='pkg-config --static' \
        PKG_CONFIG_PATH=$(list_library_directories | sed 's|$|/pkgconfig|' | paste -sd:) ./configure -q \
        --enable-{embed=static,cgi,opcache} --disable-{all,cli,phpdbg,zend-signals,rpath} \
        --with-config-file-path=/etc/rapira --with-config-file-scan-dir=/etc/rapira/conf.d \
        --with-{openssl,zlib} --with-iconv="${library_prefixes[iconv]}" "${configure_options[@]}"
    sed -i "s|$cache|.|g" main/build-defs.h # phpinfo() shows the configure command.
    # configure assumes glibc's iconv wherever it finds glibc.
    sed -i '/define HAVE_GLIBC_ICONV/d; /define PHP_ICONV_IMPL/s/glibc/libiconv/' main/php_config.h
    # Without libtool, each .lo file is a plain object, OPcache's too. With relative paths, which
    # enter GCC's function checksums, a profile fits the same source in any directory.
    sed -i -e 's/$(LIBTOOL) \(--tag=[A-Z]* \)\?--mode=compile //; s/ -prefer-non-pic -static//; s/ -prefer-pic//' \
        -e "s|$php_tree/||g; s|$php_tree|.|g" Makefile
    touch "$php_cache/configured"
)

# redis 6.2 includes a header that PHP 8.5 removed.
restore_removed_header() {
    local header=$php_tree/ext/standard/php_smart_string.h
    [ -f "$header" ] || echo '#include <Zend/zend_smart_string.h>' >"$header"
}

# make_php VARIANT PROFILE_FLAGS TARGET: the objects that php.mk lists are kept only for the same VARIANT.
make_php() {
    local make=(make -C "$php_tree" -f Makefile -f "$here/static/php.mk" "PROFILE_FLAGS=$2")
    if ! grep -qsxF "$1" "$php_cache/variant"; then
        "${make[@]}" clean-profiled-objects
        echo "$1" >"$php_cache/variant"
    fi
    # PHP's release date, whatever the caller's is, so that a cached build equals a fresh one.
    SOURCE_DATE_EPOCH=$(stat -c %Y "$php_tree/main/php_version.h") "${make[@]}" "$3"
}

# install_php PREFIX
install_php() (
    local wrap_flags directory
    cd "$php_tree"
    rm -rf "$1"
    make install-headers top_srcdir="$php_tree" phpincludedir="$1/include/php"
    install -m644 -D libphp.a "$1/lib/libphp.a"
    list_library_directories | while read -r directory; do cp "$directory"/*.a "$1/lib"; done
    $CC -O2 -Wall -Werror -I"${library_prefixes[iconv]}/include" -c "$here"/static/{host,huge-pages}.c
    ar qsD "$1/lib/libphp.a" host.o huge-pages.o
    wrap_flags=$(nm host.o huge-pages.o | sed -n 's/.* T __wrap_/-Wl,--wrap=/p' | xargs)
    sed -e 's|^prefix=.*|prefix=$(dirname "$(dirname "$(realpath "$0")")")|' \
        -e "s|^ldflags=.*|ldflags=\"-no-pie -L\$prefix/lib $wrap_flags\"|" \
        -e 's|^libs="\(.*\)"|libs="-Wl,--start-group \1 -lstdc++ -lresolv -lm -Wl,--end-group"|' \
        -e "s|$cache|.|g" scripts/php-config >php-config
    install -D php-config "$1/bin/php-config" # Last, as it marks the installation complete.
)

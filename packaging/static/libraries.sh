# Part of static-php.sh: builds the libraries for which Debian has no usable static archive. Each
# build_NAME function runs in the unpacked source and installs into $prefix.
# shellcheck shell=bash disable=SC2016,SC2030,SC2031,SC2086

# Debian's libcurl.a and libpq.a need Kerberos, which has no static library. Its libxml2.a needs ICU
# and glibc's iconv, and it has no libonig.a or libzip.a. node-iconv contains the source of GNU libiconv.
declare -A library_sources=([iconv]=node-iconv [onig]=libonig [xml2]=libxml2 [curl]=curl [pq]='postgresql-[0-9]+' [zip]=libzip)
# curl's last patches make its GnuTLS and NSS variants.
declare -A library_patch_filters=([iconv]=d [curl]='/Do not add patches below/,$d')
declare -A library_prefixes=()

configure_library() {
    autoreconf -fi -Wnone
    ./configure -q --prefix="$prefix" --sysconfdir=/etc --disable-shared --disable-dependency-tracking "$@"
}

build_iconv() {
    # Declare iconv as POSIX does, which avoids a warning in every file that includes this header.
    sed -i 's/const char\* \* inbuf/char* * inbuf/; s/_fallback) ();/_fallback) (void);/' support/iconv.h
    $CC $CFLAGS -w -DICONV_CONST= -DENABLE_EXTRA=1 -Isupport -c deps/libiconv/lib/iconv.c
    # host.c overrides this locale_charset; it lets the configure scripts link against the library.
    $CC $CFLAGS -c support/localcharset.c
    ar rcsD "$prefix/lib/libiconv.a" iconv.o localcharset.o
    cp support/iconv.h "$prefix/include"
}

build_onig() {
    configure_library
    make -C src install
    make install-pkgconfigDATA
}

build_xml2() {
    configure_library --with-iconv="${library_prefixes[iconv]}" --with-zlib --without-{icu,lzma,modules,python}
    make install-libLTLIBRARIES install-pkgconfigDATA
    make -C include install
}

build_curl() {
    configure_library --with-{openssl,zlib,nghttp2,ca-fallback} --disable-{ldap,ldaps,manual,ntlm-wb} \
        --without-{ca-bundle,ca-path,brotli,zstd,libidn2,libpsl,libgsasl,librtmp,libssh2}
    make -C lib install
    make -C include install
    make install-pkgconfigDATA
}

build_pq() {
    ./configure -q --prefix=/usr --sysconfdir=/etc/postgresql-common --with-openssl --without-{icu,readline,zlib}
    make -C src/interfaces/libpq libpq.a
    # libpq needs the variants of these two that do not exit when memory runs out.
    make -C src/common libpgcommon_shlib.a
    make -C src/port libpgport_shlib.a
    cp src/interfaces/libpq/libpq.a src/common/libpgcommon_shlib.a src/port/libpgport_shlib.a "$prefix/lib"
    cp -L src/interfaces/libpq/libpq-fe.h src/include/{postgres_ext,pg_config*}.h "$prefix/include"
    install -D -m644 -t "$prefix/include/libpq" src/include/libpq/libpq-fs.h
    make -C src/interfaces/libpq libpq.pc
    sed -e "s|^Cflags:.*|Cflags: -I$prefix/include|" -e "s|^Libs:.*|Libs: -L$prefix/lib -lpq|" \
        -e 's|^Libs.private:.*|Libs.private: -lpgcommon_shlib -lpgport_shlib -lm|' \
        src/interfaces/libpq/libpq.pc >"$prefix/lib/pkgconfig/libpq.pc"
}

build_zip() {
    cmake -B build --log-level=WARNING -Wno-dev -DCMAKE_INSTALL_{PREFIX="$prefix",LIBDIR=lib,MESSAGE=NEVER} \
        -DBUILD_{SHARED_LIBS,TOOLS,REGRESS,EXAMPLES,DOC}=OFF -DENABLE_{GNUTLS,MBEDTLS,BZIP2,LZMA,ZSTD}=OFF
    make -C build install
}

# require_library NAME: builds the library unless it is cached, and records it in library_prefixes.
require_library() {
    local name=$1 source prefix build_directory=$cache/build
    [ -z "${library_prefixes[$name]:-}" ] || return 0
    source=$(find_source host "${library_sources[$name]}") || die "apt has no source package ${library_sources[$name]}"
    prefix=$cache/lib$name-$(hash_values "$source" "$toolchain" "$(declare -f "build_$name" configure_library)")
    library_prefixes[$name]=$prefix
    [ ! -e "$prefix/complete" ] || return 0

    echo "Building lib$name from $source"
    rm -rf "$build_directory" "$prefix" # A failure leaves $build_directory behind, with its config.log.
    mkdir -p "$build_directory" "$prefix"/{lib/pkgconfig,include}
    (
        cd "$build_directory"
        unpack_source "$source" "$name" "${library_patch_filters[$name]:-}"
        cd "$name"
        export CFLAGS="-O2 -ffile-prefix-map=$build_directory=. -ffile-prefix-map=${library_prefixes[iconv]}=."
        SOURCE_DATE_EPOCH=$(dpkg-parsechangelog -S Timestamp) "build_$name"
    )
    rm -rf "$build_directory"
    touch "$prefix/complete"
}

list_library_directories() {
    printf '%s/lib\n' "${library_prefixes[@]}" | sort
}

# Part of static-php.sh: the optional extensions, and what each one needs. OPcache, iconv, openssl and
# zlib are always built, besides those that PHP itself cannot do without.
# shellcheck shell=bash

# Besides configure options, an entry names Debian packages (deb:), libraries from libraries.sh (lib:)
# and the source package of an extension that is not part of PHP (pecl:).
declare -A extension_requirements=(
    [apcu]='--enable-apcu pecl:apcu'
    [bcmath]='--enable-bcmath'
    [ctype]='--enable-ctype'
    [curl]='--with-curl lib:curl deb:libnghttp2-dev'
    [dom]='--enable-dom --with-libxml lib:xml2'
    [exif]='--enable-exif'
    [fileinfo]='--enable-fileinfo'
    [filter]='--enable-filter'
    [gd]='--enable-gd --with-freetype --with-jpeg --with-webp deb:libfreetype-dev deb:libjpeg-dev deb:libpng-dev deb:libwebp-dev'
    [gettext]='--with-gettext'
    [intl]='--enable-intl deb:libicu-dev'
    [mbstring]='--enable-mbstring lib:onig'
    [mysqli]='--with-mysqli --enable-mysqlnd --with-mysql-sock=/run/mysqld/mysqld.sock'
    [pcntl]='--enable-pcntl'
    [pdo_mysql]='--with-pdo-mysql --enable-pdo --enable-mysqlnd --with-mysql-sock=/run/mysqld/mysqld.sock'
    [pdo_pgsql]='--with-pdo-pgsql --enable-pdo lib:pq deb:flex'
    [pdo_sqlite]='--with-pdo-sqlite --enable-pdo deb:libsqlite3-dev'
    [phar]='--enable-phar'
    [posix]='--enable-posix'
    [redis]='--enable-redis --enable-redis-session --enable-redis-json --enable-session pecl:redis'
    [session]='--enable-session'
    [simplexml]='--enable-simplexml --with-libxml lib:xml2'
    [sockets]='--enable-sockets'
    [sodium]='--with-sodium deb:libsodium-dev'
    [sqlite3]='--with-sqlite3 deb:libsqlite3-dev'
    [tokenizer]='--enable-tokenizer'
    [xml]='--enable-xml --with-libxml lib:xml2'
    [xmlreader]='--enable-xmlreader --enable-dom --with-libxml lib:xml2'
    [xmlwriter]='--enable-xmlwriter --with-libxml lib:xml2'
    [zip]='--with-zip lib:zip deb:cmake'
)

# Sets configure_options, packages, libraries and pecl_extensions from EXTENSIONS. Unset means all.
select_extensions() {
    local names name requirement requirements=
    names=${EXTENSIONS-${!extension_requirements[*]}}
    IFS=$', \t\n' read -r -d '' -a names <<<"$names" || true
    for name in "${names[@]}"; do
        case $name in opcache | iconv | openssl | zlib | '') continue ;; esac
        [ -n "${extension_requirements[$name]:-}" ] ||
            die "EXTENSIONS: \"$name\" is not one of: $(printf '%s\n' "${!extension_requirements[@]}" | sort | xargs)"
        requirements+=" ${extension_requirements[$name]}"
    done
    configure_options=() libraries=(iconv) pecl_extensions=()
    packages=(build-essential autoconf automake libtool pkg-config bison re2c xz-utils libssl-dev zlib1g-dev)
    for requirement in $(tr ' ' '\n' <<<"$requirements" | sort -u); do
        case $requirement in
        deb:*) packages+=("${requirement#*:}") ;;
        lib:*) libraries+=("${requirement#*:}") ;;
        pecl:*) pecl_extensions+=("${requirement#*:}") ;;
        *) configure_options+=("$requirement") ;;
        esac
    done
}

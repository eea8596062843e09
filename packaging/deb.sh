#!/bin/sh
# deb.sh DIRECTORY VERSION PHP_VERSION: builds a Debian package in the working directory, from the files
# that make install has put in DIRECTORY/debian/rapira. DEBFULLNAME and DEBEMAIL set the maintainer.
set -eu
umask 022
top=$PWD version=$2 php=$3
maintainer="${DEBFULLNAME:-The rapira authors} <${DEBEMAIL:-rapira@example.org}>"
# All timestamps in the package are the time of the last commit or, outside git, the mtime of main.go.
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || stat -c %Y main.go)}
export SOURCE_DATE_EPOCH LC_ALL=C

cd "$1"
root=debian/rapira doc=debian/rapira/usr/share/doc/rapira

cat >debian/changelog <<END
rapira ($version) unstable; urgency=medium

  * Package version $version for PHP $php.

 -- $maintainer  $(date -uR -d "@$SOURCE_DATE_EPOCH")
END

# From PHP 8.5 on, OPcache is part of libphp and has no package.
opcache=
dpkg --compare-versions "$php" ge 8.5 || opcache=", php$php-opcache"

# libphp has no versioned name from which dpkg-shlibdeps could find its package.
cat >debian/control <<END
Source: rapira
Section: httpd
Priority: optional
Maintainer: $maintainer

Package: rapira
Architecture: any
Depends: \${shlibs:Depends}, libphp$php-embed$opcache
Description: application server for PHP
 rapira serves PHP applications over HTTP from a supervised pool of workers.
 It runs scripts from the start for each request, as php-fpm does, or keeps an
 application booted. It also supervises queue consumers.
END

# The binary contains Go's standard library and golang.org/x/sys, which have the same licence.
{
    cat "$top/LICENSE"
    printf '\nThe Go standard library and golang.org/x/sys:\n\n'
    cat "$(cd "$top" && "${GO:-go}" list -m -f '{{.Dir}}' golang.org/x/sys)/LICENSE"
} >"$doc/copyright"
cp debian/changelog "$doc"
gzip -9n "$doc/changelog" "$root"/usr/share/man/man?/*

# Debian's sessionclean deletes the sessions that are older than the longest session.gc_maxlifetime of a fixed list of SAPIs. The list
# lacks embed, but still has apache2filter, which PHP 7 removed. This symlink makes it read rapira's php.ini under that name.
mkdir -p "$root/etc/php/$php"
ln -s embed "$root/etc/php/$php/apache2filter"

mkdir "$root/DEBIAN"
dpkg-shlibdeps --warnings=0 "$root/usr/bin/rapira"
dpkg-gencontrol -P"$root"
(cd "$root" && find usr -type f | sort | xargs -d '\n' md5sum >DEBIAN/md5sums)
chmod -R u=rwX,go=rX "$root"
find "$root" -exec touch -h -d "@$SOURCE_DATE_EPOCH" {} +
dpkg-deb --root-owner-group --build "$root" "$top"

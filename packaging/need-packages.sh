#!/bin/sh
# Installs the Debian packages in the arguments that are missing, and prints their names.
set -eu

if ! command -v apt-get >/dev/null; then
    echo "This is not Debian, so nothing is installed. Needed, by their Debian names: $*" >&2
    exit 0
fi

missing=
for package; do
    [ "$(dpkg-query -W -f='${db:Status-Status}' "$package" 2>&1)" = installed ] || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

echo "Installing:$missing" >&2
sudo=
[ "$(id -u)" = 0 ] || sudo=sudo
apt="$sudo env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300"
# The update fails if any package source is unreachable, even one that the installation does not need.
$apt update >&2 || true
$apt install -y --no-install-recommends --no-remove $missing >&2

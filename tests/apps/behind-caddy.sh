#!/usr/bin/env bash
# shellcheck source-path=SCRIPTDIR
# The Caddy example. See lib.sh for usage.
APP=behind-caddy
source "$(dirname "$0")/lib.sh"
source "$APPS_DIR/tls-proxy.sh"

setup() { install_packages caddy openssl; reset_directory; copy_app; create_tls_fixture; echo "$DIR"; }

main "$@"

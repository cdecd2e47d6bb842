#!/bin/bash
# usage: build.sh [-Doption=value ...]
# An image's first stage: builds, and leaves in /staged what install.sh needs.
set -euo pipefail
source "$(dirname "$0")/../../scripts/lib.sh"

install_packages "$build_packages" 'git has git' # For the commit in --version.
"$root/scripts/build" -Dtests=disabled "$@"
"$root/scripts/package" --no-build -o /staged deb
install -m 755 "$root"/packaging/container/{install,entrypoint}.sh /staged

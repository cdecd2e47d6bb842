#!/bin/bash
# An image's last stage: installs what build.sh has left in /staged.
set -euo pipefail

export DEBIAN_FRONTEND=noninteractive
apt-get -q update
# Ubuntu's images drop whatever a package puts in /usr/share/doc.
apt-get -q install -y --no-install-recommends \
    -o 'Dpkg::Options::=--path-include=/usr/share/doc/lockstep/*' /staged/*.deb
install -m 755 /staged/entrypoint.sh /usr/local/bin/lockstep-entrypoint
apt-get clean
rm -rf /staged /var/lib/apt/lists/*
lockstep --version

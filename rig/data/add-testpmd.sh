#!/bin/sh
# Usage: add-testpmd.sh ROOT
# dpdk-dev depends on a toolchain, so take its one binary and the libraries that this links.
set -eu
chroot "$1" sh -euc '
cd /tmp
apt-get download dpdk-dev
dpkg-deb --fsys-tarfile dpdk-dev_*.deb | tar -x -C / ./usr/bin/dpdk-testpmd
rm dpdk-dev_*.deb
apt-get install -y --no-install-recommends $(ldd /usr/bin/dpdk-testpmd |
    sed -nE "s/^\s*(librte\w+)\.so\.([0-9]+) => not found/\1 \2/p" |
    sed -E "s/([0-9]) /\1-/; s/ //; s/_/-/g")
'

#!/bin/sh
# Usage: apt-install.sh PACKAGE...
# Installs those that are missing, and says so first.
set -eu

if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu: install your system's equivalents of: $*" >&2
    exit 0
fi

# apt fails if another is running, and make may start two of us.
exec 9<"$0"
flock 9

missing=
for package; do
    dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
        missing="$missing $package"
done
[ -n "$missing" ] || exit 0

give_up() {
    echo "error: could not install$missing" >&2
    echo "hint: install them as root; 'isolcpuset simulate' shows placement without them" >&2
    exit 1
}

sudo=
[ "$(id -u)" = 0 ] || sudo=$(command -v sudo) || give_up
echo "Installing with apt${sudo:+, through sudo}:$missing" >&2
$sudo apt-get -qq update || echo "Some package lists are stale; trying with those at hand" >&2
# shellcheck disable=SC2086
$sudo env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq install --no-install-recommends $missing >/dev/null || give_up

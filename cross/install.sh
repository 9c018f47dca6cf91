#!/bin/sh
# Installs MoteMQ from the release that this script came with.
# Usage: sh install.sh [FOLDER]
# With a FOLDER, or without dpkg, it copies the static binary there, by default to /usr/local/bin.
# Otherwise it installs the Debian package, which starts a service.
set -eu

fail() {
    echo "install.sh: $*" >&2
    exit 1
}

release=$(dirname "$0")
machine=$(uname -m)
suffix=
if [ $# -eq 0 ] && command -v dpkg >/dev/null; then
    suffix=.deb
    # A Pi often runs a 32-bit system on a 64-bit kernel.
    if [ "$machine" = aarch64 ] && [ "$(dpkg --print-architecture)" = armhf ]; then machine=armv7l; fi
fi
case $machine in
aarch64) label=arm64 ;;
armv7l | armv8l) label=armhf ;;
armv6l) label=armhf-armv6 ;;
x86_64) label=amd64 ;;
*) fail "this release has nothing for $machine; build MoteMQ with cargo install" ;;
esac

line=$(grep "_$label$suffix\$" "$release/SHA256SUMS") ||
    fail "SHA256SUMS is missing, or lists nothing for $label; copy the whole release"
file=${line##* }
(cd "$release" && echo "$line" | sha256sum -c >/dev/null 2>&1) ||
    fail "$file is missing or damaged; copy it again"

if [ "$suffix" ]; then
    dpkg --install "$release/$file"
    echo "Installed $file. journalctl -u motemq shows the admin password."
else
    install -D -m 755 "$release/$file" "${1:-/usr/local/bin}/motemq"
    echo "Installed $file as ${1:-/usr/local/bin}/motemq. Start it with motemq serve."
fi

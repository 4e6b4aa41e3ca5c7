#!/bin/sh
# The pod network, on machines and pods that are network namespaces. Needs root. Arguments go to vitest.
set -eu
cd "$(dirname "$0")/../.."
. .ci/helpers.sh

install_debian iproute2 nftables iptables wireguard-tools qemu-system-x86 busybox-static kmod

# A kernel that has WireGuard, for a guest, and only the modules that it may load.
if [ ! -d .cache/network-guest ]; then
  mkdir -p .cache
  scratch=$(mktemp -d "$PWD/.cache/network-guest.XXXXXX")
  (
    cd "$scratch"
    apt-cache show linux-image-amd64 >/dev/null 2>&1 || apt-get update -qq
    apt-get download -qq "$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ { print $2; exit }')" 2>/dev/null
    dpkg-deb --fsys-tarfile ./*.deb | tar -x --wildcards '*/vmlinuz-*' '*/modules.builtin*' '*/modules.order' \
      '*/wireguard/*' '*/veth.ko*' '*/kernel/net/*' '*/kernel/arch/*' '*/kernel/crypto/*' '*/kernel/lib/*'
    rm ./*.deb
    [ -d lib ] || ln -s usr/lib lib
    /sbin/depmod --basedir . "$(ls lib/modules)"
  )
  mv --no-target-directory "$scratch" .cache/network-guest || rm -r "$scratch"
fi

# The tests in fleet/ need engines, and network-fleet.sh runs them.
run_isolated --exclude 'test/heavy/network/fleet/**' "${@:-test/heavy/network}"

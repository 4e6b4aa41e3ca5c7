#!/bin/sh
# Containers on real Podman, with images made on the spot. Needs root. Arguments go to vitest.
set -eu
cd "$(dirname "$0")/../.."

packages='podman runc netavark aardvark-dns iptables iproute2 busybox-static redis-tools'
if ! dpkg -s $packages >/dev/null 2>&1; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages >/dev/null
fi

# Servers are unpacked, since installing them would start them.
unpack() {
  [ -x ".cache/programs/$1" ] && return
  scratch=$(mktemp -d)
  (cd "$scratch" && { apt-get download -qq "$1" || { apt-get update -qq && apt-get download -qq "$1"; }; } && dpkg -x ./*.deb .)
  mkdir -p .cache/programs
  mv "$scratch/$2" ".cache/programs/$1"
  rm -r "$scratch"
}
unpack nats-server usr/sbin/nats-server
unpack docker-registry usr/bin/docker-registry

# In namespaces of its own, so that no bridge, firewall rule, mount or process outlives the suite.
TEST_ISOLATED=true exec unshare --net --mount --pid --fork --kill-child --mount-proc sh -euc '
  ip link set lo up
  mkdir -p /var/lib/containers
  for folder in /run /dev/shm /var/lib/containers; do mount -t tmpfs tmpfs "$folder"; done
  node node_modules/vitest/vitest.mjs run --project heavy "${@:-test/heavy/containers}" &
  wait $!
' sh "$@"

#!/bin/sh
# Apps from git push to URL, with the real git, npm, pip, Podman and an S3 server. Needs root. Arguments go to vitest.
set -eu
cd "$(dirname "$0")/../.."

packages='git python3-pip podman runc netavark aardvark-dns iptables iproute2 busybox-static'
if ! dpkg -s $packages >/dev/null 2>&1; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages >/dev/null
fi
if ! command -v weed >/dev/null; then
  tools=$PWD/.cache/seaweedfs
  [ -x "$tools/bin/weed" ] ||
    micromamba create --yes --quiet --prefix "$tools" --override-channels --channel conda-forge seaweedfs
  PATH=$PATH:$tools/bin
fi
# Now, since the suite's own network reaches nothing.
node --input-type=module -e "
  (await import('./dist/test/support/programs.js')).unpackProgram('docker-registry', 'usr/bin/docker-registry')"

# In namespaces of its own, so that no bridge, firewall rule, mount or process outlives the suite.
TEST_ISOLATED=true exec unshare --net --mount --pid --fork --kill-child --mount-proc sh -euc '
  ip link set lo up
  mkdir -p /var/lib/containers
  for folder in /run /dev/shm /var/lib/containers; do mount -t tmpfs tmpfs "$folder"; done
  node node_modules/vitest/vitest.mjs run --project heavy "${@:-test/heavy/platform}" &
  wait $!
' sh "$@"

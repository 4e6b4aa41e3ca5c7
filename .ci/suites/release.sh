#!/bin/sh
# The last release hands its state and its running pods to this build. Needs root and git's history. Arguments go to vitest.
set -eu
cd "$(dirname "$0")/../.."
. .ci/helpers.sh

install_debian git iproute2 e2fsprogs xfsprogs rsync podman runc netavark aardvark-dns iptables nftables busybox-static redis-tools
unpack_debian nats-server usr/sbin/nats-server
unpack_debian etcd-server usr/bin/etcd

commit=ac117e484e8ebe2c31ca10cd4487510645fd3bc4
export TEST_RELEASE="$PWD/.cache/release-$commit"
if [ ! -d "$TEST_RELEASE" ]; then
  git cat-file -e "$commit" || git fetch --quiet origin "$commit" # as in a shallow clone
  scratch=$(mktemp -d "$TEST_RELEASE.XXXXXX")
  chmod 755 "$scratch"
  git archive "$commit" | tar -x -C "$scratch" --exclude biome.json
  node "$scratch/scripts/setup.js"
  mv "$scratch" "$TEST_RELEASE"
fi

npx buf breaking --against "$TEST_RELEASE"

run_isolated "${@:-test/heavy/release}"

#!/bin/sh
# Containers on real Podman, with images made on the spot. Needs root. Arguments go to vitest.
set -eu
cd "$(dirname "$0")/../.."
. .ci/helpers.sh

install_debian podman runc netavark aardvark-dns iptables nftables iproute2 busybox-static redis-tools
unpack_debian nats-server usr/sbin/nats-server
unpack_debian docker-registry usr/bin/docker-registry

# The pod network's test must not share its network namespace with another file that runs at the same time.
[ $# -eq 0 ] || run_isolated --maxWorkers 1 "$@"
alone=test/heavy/containers/pod-network.test.ts
run_isolated "$alone" &
failed=0
(run_isolated --exclude "$alone" test/heavy/containers) || failed=1
wait $! || failed=1
exit $failed

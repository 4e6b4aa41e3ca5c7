#!/bin/sh
# Containers on real Podman, with images made on the spot. Needs root. Arguments go to vitest.
set -eu
cd "$(dirname "$0")/../.."
. .ci/helpers.sh

install_debian podman runc netavark aardvark-dns iptables iproute2 busybox-static redis-tools
unpack_debian nats-server usr/sbin/nats-server
unpack_debian docker-registry usr/bin/docker-registry
run_isolated "${@:-test/heavy/containers}"

#!/bin/sh
# Containers and Dockerfiles on real Docker, as root and as a member of its group. Needs root. Arguments go to vitest.
set -eu
cd "$(dirname "$0")/../.."
. .ci/helpers.sh

install_debian runc libdevmapper1.02.1 iptables nftables iproute2 busybox-static redis-tools git rsync
unpack_docker
unpack_debian nats-server usr/sbin/nats-server
unpack_debian docker-registry usr/bin/docker-registry
[ $# -gt 0 ] || set -- test/heavy/containers test/heavy/docker test/heavy/platform/images
export TEST_ENGINE=docker
run_isolated --maxWorkers 1 "$@"

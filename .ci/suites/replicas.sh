#!/bin/sh
# Replicas and failover, on real pools and under kills and partitions. Needs root. Arguments go to vitest.
set -eu
cd "$(dirname "$0")/../.."
. .ci/helpers.sh

install_debian e2fsprogs xfsprogs rsync iproute2 nftables
install_conda initdb postgresql postgresql
unpack_debian nats-server usr/sbin/nats-server
unpack_debian etcd-server usr/bin/etcd
run_isolated "${@:-test/heavy/replicas}"

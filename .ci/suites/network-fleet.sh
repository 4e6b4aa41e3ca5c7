#!/bin/sh
# Clustered servers on three nodes of the pod network, each node with an engine of its own. Runs on Podman and on Docker
# side by side, or on the one that TEST_ENGINE names. Needs root. Arguments go to vitest.
set -eu
cd "$(dirname "$0")/../.."
. .ci/helpers.sh

install_debian podman runc netavark aardvark-dns libdevmapper1.02.1 iptables nftables iproute2 busybox-static redis-tools rsync socat
# Installing PostgreSQL would start it, so it is unpacked, and only its libraries are installed.
install_debian libpq5 libicu72 libxml2 libreadline8 tzdata
[ -d .cache/postgresql-15 ] || unpack_packages postgresql-15 postgresql-15 postgresql-client-15
unpack_docker
unpack_debian nats-server usr/sbin/nats-server
unpack_debian etcd-server usr/bin/etcd

runs=
for engine in ${TEST_ENGINE:-podman docker}; do
  (export TEST_ENGINE="$engine" && run_isolated "${@:-test/heavy/network/fleet}") &
  runs="$runs $!"
done
failed=0
for run in $runs; do wait "$run" || failed=1; done
exit $failed

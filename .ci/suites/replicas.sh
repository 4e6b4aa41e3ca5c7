#!/bin/sh
# Replicas and failover, on real pools and under kills and partitions. Needs root. Arguments go to vitest.
set -eu
cd "$(dirname "$0")/../.."
. .ci/helpers.sh

install_debian e2fsprogs xfsprogs rsync iproute2 nftables
run_isolated "${@:-test/heavy/replicas}"

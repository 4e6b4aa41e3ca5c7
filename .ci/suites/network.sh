#!/bin/sh
# The pod network, on machines and pods that are network namespaces. Needs root. Arguments go to vitest.
set -eu
cd "$(dirname "$0")/../.."
. .ci/helpers.sh

install_debian iproute2 nftables iptables wireguard-tools qemu-system-x86 busybox-static kmod
unpack_kernel

# The tests in fleet/ need engines, and network-fleet.sh runs them.
run_isolated --exclude 'test/heavy/network/fleet/**' "${@:-test/heavy/network}"

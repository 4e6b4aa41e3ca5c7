#!/bin/sh
# The pod network, on machines and pods that are network namespaces. Needs root. Arguments go to vitest.
set -eu
cd "$(dirname "$0")/../.."
. .ci/helpers.sh

install_debian iproute2 nftables iptables wireguard-tools
run_isolated "${@:-test/heavy/network}"

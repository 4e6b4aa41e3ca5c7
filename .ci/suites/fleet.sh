#!/bin/sh
# Three servers and an agent, each in a network namespace, and the systemd units. Needs root. Arguments go to vitest.
set -eu
cd "$(dirname "$0")/../.."
. .ci/helpers.sh

install_debian iproute2 systemd git
# It reports an unknown key or a bad value without failing, so anything that it prints counts.
if systemd-analyze verify deploy/systemd/*.service 2>&1 | grep .; then exit 1; fi

unpack_debian nats-server usr/sbin/nats-server
unpack_debian etcd-server usr/bin/etcd
run_isolated "${@:-test/heavy/fleet}"

#!/bin/sh
# Backups and restores with the real restic, to folders and to an S3 server. Needs root. Arguments go to vitest.
set -eu
cd "$(dirname "$0")/../.."
. .ci/helpers.sh

install_debian restic e2fsprogs xfsprogs rsync acl attr libcap2-bin iproute2
install_conda weed seaweedfs seaweedfs
unpack_debian nats-server usr/sbin/nats-server
unpack_debian etcd-server usr/bin/etcd
run_isolated "${@:-test/heavy/backups}"

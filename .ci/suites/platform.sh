#!/bin/sh
# Apps from git push to URL, with the real git, npm, pip, Podman and an S3 server. Needs root. Arguments go to vitest.
set -eu
cd "$(dirname "$0")/../.."
. .ci/helpers.sh

install_debian git python3-pip podman runc netavark aardvark-dns iptables iproute2 busybox-static
install_conda weed seaweedfs seaweedfs
unpack_debian docker-registry usr/bin/docker-registry
run_isolated "${@:-test/heavy/platform}"

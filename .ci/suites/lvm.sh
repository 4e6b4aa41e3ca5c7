#!/bin/sh
# Volumes on real LVM, in an emulated guest. Needs root. Arguments go to vitest.
set -eu
cd "$(dirname "$0")/../.."
. .ci/helpers.sh

install_debian lvm2 e2fsprogs xfsprogs rsync qemu-system-x86 busybox-static kmod
unpack_kernel

exec node node_modules/vitest/vitest.mjs run --project heavy "${@:-test/heavy/lvm}"

#!/bin/sh
# Volumes on loop devices, and moves under kills. Needs root. Arguments go to vitest.
set -eu
cd "$(dirname "$0")/../.."
. .ci/helpers.sh

install_debian lvm2 e2fsprogs xfsprogs rsync acl attr libcap2-bin

# In a mount namespace of its own, so that no mount outlives the suite.
TEST_CLUSTER=separate exec unshare --mount node node_modules/vitest/vitest.mjs run --project heavy "${@:-test/heavy/disks}"

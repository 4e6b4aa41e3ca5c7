#!/usr/bin/env bash
# A short chaos run. Needs root. Arguments go to it.
set -euo pipefail
source .ci/helpers.sh
install_debian iproute2 e2fsprogs xfsprogs
exec node dist/chaos/main.js --seed 1 --faults 8 --placement-bound 20 "$@"

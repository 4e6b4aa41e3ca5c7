#!/usr/bin/env bash
# The store's contract on real ZooKeeper servers, and a cluster that runs on one.
set -euo pipefail
. .ci/helpers.sh
install_debian zookeeper
npx vitest run --project heavy test/heavy/zookeeper

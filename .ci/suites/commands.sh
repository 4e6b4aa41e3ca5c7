#!/bin/sh
# Fleet commands on separate processes, real NATS and etcd, which the tests unpack. Arguments go to vitest.
set -eu
cd "$(dirname "$0")/../.."
exec node node_modules/vitest/vitest.mjs run --project heavy "${@:-test/heavy/commands}"

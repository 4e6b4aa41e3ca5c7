#!/bin/sh
# Tenants' isolation on a real node. Needs root. Arguments go to vitest.
set -eu
cd "$(dirname "$0")/../.."

exec node node_modules/vitest/vitest.mjs run --project heavy "${@:-test/heavy/tenants}"

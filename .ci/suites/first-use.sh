#!/usr/bin/env bash
# The quick start from a fresh clone as an unprivileged user, and the API through grpcurl.
set -euo pipefail
cd "$(dirname "$0")/../.."
. .ci/helpers.sh

install_conda grpcurl grpcurl grpcurl
npx vitest run --project heavy test/heavy/first-use

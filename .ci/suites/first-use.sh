#!/usr/bin/env bash
# The quick start from a fresh clone as an unprivileged user, installing the package, grpcurl and shells' completion.
set -euo pipefail
cd "$(dirname "$0")/../.."
. .ci/helpers.sh

install_conda grpcurl grpcurl grpcurl
install_debian zsh fish curl
npx vitest run --project heavy test/heavy/first-use

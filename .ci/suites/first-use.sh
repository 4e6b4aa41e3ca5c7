#!/usr/bin/env bash
# The quick start from a fresh clone as an unprivileged user, and the API through grpcurl.
set -euo pipefail
tools=$PWD/.cache/grpcurl
command -v grpcurl >/dev/null || [[ -x $tools/bin/grpcurl ]] ||
  micromamba create --yes --quiet --prefix "$tools" --override-channels --channel conda-forge grpcurl
PATH=$PATH:$tools/bin npx vitest run --project heavy test/heavy/first-use

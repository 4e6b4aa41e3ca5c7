#!/usr/bin/env bash
# Each command and feature through the CLI. Arguments go to vitest.
set -euo pipefail
cd "$(dirname "$0")/../.."
npx vitest run --project features "$@"

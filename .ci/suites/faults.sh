#!/usr/bin/env bash
# Paused leaders, restarted servers, a lost node and a full disk.
set -euo pipefail
npx vitest run --project heavy test/heavy/faults

#!/bin/sh
# The dashboard in real Chromium, against real clusters. Needs root. Arguments go to vitest.
set -eu
cd "$(dirname "$0")/../.."
. .ci/helpers.sh

install_debian chromium-headless-shell git
run_isolated "${@:-test/heavy/browser}"

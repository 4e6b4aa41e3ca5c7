#!/usr/bin/env bash
# Berth against Kubernetes' real API server, scheduler and volume controller. Arguments go to vitest.
set -euo pipefail
cd "$(dirname "$0")/../.."
. .ci/helpers.sh

install_conda kube-apiserver kubernetes 'kubernetes-server=1.34'
npx vitest run --project heavy "${@:-test/heavy/kubernetes}"

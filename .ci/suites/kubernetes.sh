#!/usr/bin/env bash
# Berth against Kubernetes' real API server, scheduler and volume controller. Arguments go to vitest.
set -euo pipefail
cd "$(dirname "$0")/../.."
tools=$PWD/.cache/kubernetes
command -v kube-apiserver >/dev/null || [[ -x $tools/bin/kube-apiserver ]] ||
  micromamba create --yes --quiet --prefix "$tools" --override-channels --channel conda-forge 'kubernetes-server=1.34'
PATH=$PATH:$tools/bin npx vitest run --project heavy "${@:-test/heavy/kubernetes}"

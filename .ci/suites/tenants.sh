#!/bin/sh
# Tenants' isolation on a real node, and add-ons on real servers. Needs root. Arguments go to vitest.
set -eu
cd "$(dirname "$0")/../.."
. .ci/helpers.sh

install_debian iproute2 nftables

# The servers are unpacked, since installing them would start them. Tenants' users must be able to read the folder.
servers=/opt/berth-test-servers
if [ ! -d "$servers" ]; then
  apt-get update -qq
  postgres=$(apt-cache depends postgresql | sed -n 's/.*Depends: postgresql-\([0-9]*\)$/\1/p')
  packages="redis-server redis-tools memcached mariadb-server mariadb-server-core mariadb-client mariadb-client-core
    postgresql-$postgres postgresql-client-$postgres"
  # LLVM is large, and only PostgreSQL's JIT loads it.
  libraries=$(apt-cache depends $packages | sed -n 's/^ *Depends: \(lib[^ ]*\)$/\1/p' | grep -v -e llvm -e perl | sort -u)
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends --no-upgrade git $libraries >/dev/null
  scratch=$(mktemp -d)
  (cd "$scratch" && apt-get download -qq $packages 2>/dev/null && for each in ./*.deb; do dpkg -x "$each" root; done)
  mv "$scratch/root" "$servers"
  rm -r "$scratch"
fi

PATH=$(echo "$servers"/usr/lib/postgresql/*/bin):$servers/usr/bin:$servers/usr/sbin:$PATH

# A network namespace holds one pod network, so files run one at a time, or each in a namespace of its own.
[ $# -eq 0 ] || run_isolated --maxWorkers 1 "$@"
runs=
for file in test/heavy/tenants/*.test.ts; do
  run_isolated "$file" &
  runs="$runs $!"
done
failed=0
for run in $runs; do wait "$run" || failed=1; done
exit $failed

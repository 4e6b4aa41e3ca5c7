#!/bin/sh
# Volumes on real LVM, in an emulated guest. Needs root. Arguments go to vitest.
set -eu
cd "$(dirname "$0")/../.."
. .ci/helpers.sh

install_debian lvm2 e2fsprogs xfsprogs rsync qemu-system-x86 busybox-static kmod

# The guest's kernel, and only the modules that it loads.
if [ ! -d .cache/guest ]; then
  mkdir -p .cache
  scratch=$(mktemp -d "$PWD/.cache/guest.XXXXXX")
  (
    cd "$scratch"
    apt-cache show linux-image-amd64 >/dev/null 2>&1 || apt-get update -qq
    apt-get download -qq "$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ { print $2; exit }')" 2>/dev/null
    dpkg-deb --fsys-tarfile ./*.deb | tar -x --wildcards '*/vmlinuz-*' '*/modules.builtin*' '*/modules.order' \
      '*/drivers/virtio/*' '*/virtio_blk.ko*' '*/drivers/md/*' '*/net/9p/*' '*/kernel/fs/*' '*/kernel/crypto/*' '*/kernel/lib/*'
    rm ./*.deb
    [ -d lib ] || ln -s usr/lib lib
    /sbin/depmod --basedir . "$(ls lib/modules)"
  )
  mv "$scratch" .cache/guest
fi

exec node node_modules/vitest/vitest.mjs run --project heavy "${@:-test/heavy/lvm}"

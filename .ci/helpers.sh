# What the suites share. Each reads this from the project's root.

install_debian() {
  # dpkg also knows a package that was removed and not purged, so its exit code does not tell.
  [ "$(dpkg -s "$@" 2>/dev/null | grep -c '^Status: .* ok installed$')" -eq $# ] && return
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# install_conda PROGRAM FOLDER PACKAGE: puts the program on PATH, from .cache/FOLDER unless it is there already.
install_conda() {
  command -v "$1" >/dev/null && return
  [ -x ".cache/$2/bin/$1" ] ||
    micromamba create --yes --quiet --prefix "$PWD/.cache/$2" --override-channels --channel conda-forge "$3"
  export PATH="$PATH:$PWD/.cache/$2/bin"
}

# unpack_debian PACKAGE PATH: caches a server for the tests ahead of `run_isolated`, whose network reaches nothing.
unpack_debian() {
  node -e "import('./dist/test/support/programs.js').then((programs) => programs.unpackProgram(...process.argv.slice(1)))" "$@"
}

# unpack_packages FOLDER ARGUMENT…: unpacks into .cache/FOLDER what `apt-get download ARGUMENT…` fetches.
unpack_packages() (
  target=$PWD/.cache/$1
  shift
  mkdir -p .cache
  cd "$(mktemp -d "$target-XXXXXX")"
  apt-get download -qq "$@"
  for each in ./*.deb; do dpkg -x "$each" root; done
  # Another suite may have been quicker.
  mv --no-target-directory root "$target" || [ -d "$target" ]
  rm -r "$PWD"
)

# Caches two versions of Docker for test/heavy/containers/docker.ts. Installing one would start it.
unpack_docker() (
  [ -d .cache/docker ] || unpack_packages docker docker.io containerd tini
  [ -d .cache/docker-recent ] && exit
  lists=$(mktemp -d)
  mkdir "$lists/partial"
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -1)
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$lists.list"
  set -- -o Dir::Etc::SourceList="$lists.list" -o Dir::Etc::SourceParts=- -o Dir::State::Lists="$lists" -o Dir::Cache="$lists"
  apt-get update -qq "$@"
  unpack_packages docker-recent "$@" docker.io/trixie
  rm -r "$lists" "$lists.list"
)

# Caches Debian's kernel for test/support/guest.ts, with only the modules that guests load.
unpack_kernel() (
  target=$PWD/.cache/kernel
  [ -d "$target" ] && exit
  mkdir -p .cache
  cd "$(mktemp -d "$target-XXXXXX")"
  apt-cache show linux-image-amd64 >/dev/null 2>&1 || apt-get update -qq
  apt-get download -qq "$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ { print $2; exit }')" 2>/dev/null
  dpkg-deb --fsys-tarfile ./*.deb | tar -x --wildcards '*/vmlinuz-*' '*/modules.builtin*' '*/modules.order' \
    '*/drivers/virtio/*' '*/virtio_blk.ko*' '*/drivers/md/*' '*/wireguard/*' '*/veth.ko*' \
    '*/kernel/arch/*' '*/kernel/crypto/*' '*/kernel/fs/*' '*/kernel/lib/*' '*/kernel/net/*'
  rm ./*.deb
  [ -d lib ] || ln -s usr/lib lib
  /sbin/depmod --basedir . "$(ls lib/modules)"
  mv --no-target-directory "$PWD" "$target" || rm -r "$PWD"
)

# Runs heavy tests in namespaces of their own, so that no bridge, firewall rule, mount or process outlives them.
run_isolated() {
  TEST_ISOLATED=true exec unshare --net --mount --pid --fork --kill-child --mount-proc sh -euc '
    ip link set lo up
    mkdir -p /var/lib/containers
    for folder in /run /dev/shm /var/lib/containers; do mount -t tmpfs tmpfs "$folder"; done
    node node_modules/vitest/vitest.mjs run --project heavy "$@" &
    wait $!
  ' sh "$@"
}

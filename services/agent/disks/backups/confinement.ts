// A crafted snapshot can make restic write through a symbolic link that it has just restored: it names one entry twice,
// or gives a link extended attributes. So restic runs in a root of its own, where only what it should change is writable.

import { existsSync, realpathSync } from 'node:fs';
import { SH } from '../../system/shell.ts';

const SYSTEM_FOLDERS = ['/usr', '/bin', '/sbin', '/lib', '/lib64', '/nix', '/etc'];
/** Each is often a link out of /etc, or a mount of its own. */
const RESOLVER_FILES = ['/etc/resolv.conf', '/etc/hosts'];

/**
 * The machine's other mounts are dropped, or a long restore would keep other volumes from being unmounted. Only `umount`
 * needs /proc, whose links lead back to the machine's root.
 */
const SCRIPT = `root=$1; shift
mount -n -t tmpfs -o size=1m,mode=700,nodev berth-restore "$root"
while [ "$1" != -- ]; do
  if [ -d "$2" ]; then mkdir -p "$root$2"; elif [ ! -e "$root$2" ]; then mkdir -p "$root\${2%/*}"; : >"$root$2"; fi
  mount -n --bind -o "$1,nodev,nosuid" "$2" "$root$2"
  shift 2
done
shift
mkdir "$root/.machine" "$root/proc"
mount -n -t proc proc "$root/proc"
mount -n -o remount,bind,ro,nodev "$root"
cd "$root"
pivot_root . .machine
cd /
umount -n -l /.machine
umount -n -l /proc
exec "$@"`;

export interface Confinement {
  /** An empty folder. */
  readonly root: string;
  readonly readable: readonly string[];
  readonly writable: readonly string[];
}

/** A command that becomes the one after it, which sees the system's folders and those listed, at their usual paths. */
export function confine({ root, readable, writable }: Confinement): string[] {
  const present = (paths: readonly string[]): string[] => paths.filter((path) => existsSync(path));
  const resolver = present(RESOLVER_FILES).map((file) => realpathSync(file));
  const mounts = [
    ...present([...SYSTEM_FOLDERS, ...resolver, ...readable]).flatMap((path) => ['ro', path]),
    ...present(writable).flatMap((path) => ['rw', path]),
  ];
  return ['unshare', '--mount', SH, '-ec', SCRIPT, 'confine', root, ...mounts, '--'];
}

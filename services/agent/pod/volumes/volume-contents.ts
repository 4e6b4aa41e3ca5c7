// Work inside a volume, where containers may have left files that the agent's own user cannot touch.

import { lstat, realpath, stat } from 'node:fs/promises';
import { join, relative } from 'node:path';
import type { Mount } from '../../runtimes/runtime.ts';
import { isDenied, type RootAccess, unlessDenied } from '../../system/as-root.ts';
import { isWithin, namesIn, SECTOR_BYTES } from '../../system/paths.ts';
import { type MissingPath, makeInside, requireInside } from '../../system/volume-paths.ts';

const KIB = 1024;

/** `makeInside`, for a helper container. That sees no other folder, so a link cannot lead it to change one. */
const MAKE_INSIDE = `
umask "$3"
if [ -e "$2" ]; then :; elif [ "$4" = file ]; then mkdir -p "\${2%/*}"; : >"$2"; else mkdir -p "$2"; fi
realpath "$2"`;

function ensureInside(node: RootAccess, volume: string, below: string, missing: MissingPath): Promise<void> {
  return unlessDenied(
    node,
    () => makeInside(volume, below, missing),
    async (script) => {
      const top = await realpath(volume);
      const umask = (~missing.folderMode & 0o777).toString(8);
      const resolved = await script(MAKE_INSIDE, top, join(top, below), umask, missing.endsInFile ? 'file' : 'folder');
      requireInside(top, resolved.slice(0, -1), below);
    },
  );
}

/** Returns the subPath's path on the node. A missing one is made with the mode of the volume's own folder. */
export async function prepareSubPath(node: RootAccess, volume: string, subPath: string): Promise<string> {
  await ensureInside(node, volume, subPath, { folderMode: (await stat(volume)).mode });
  return join(volume, subPath);
}

async function makeMountPoint(node: RootAccess, outer: Mount, { hostPath, mountPath }: Mount): Promise<void> {
  const endsInFile = await unlessDenied(
    node,
    async () => !(await stat(hostPath)).isDirectory(),
    async (script) => (await script('[ -d "$1" ] || echo file', hostPath)) !== '',
  );
  await ensureInside(node, outer.hostPath, relative(outer.mountPath, mountPath), { folderMode: 0o755, endsInFile });
}

/**
 * An engine makes a missing mount point itself, but cannot do that inside a volume that it has mounted read-only.
 * The volumes named in `unchangeable` are left as they are.
 */
export async function prepareNestedMounts(
  node: RootAccess,
  mounts: readonly Mount[],
  unchangeable: ReadonlySet<string>,
): Promise<void> {
  const outermostFirst = mounts.toSorted((a, b) => a.mountPath.length - b.mountPath.length);
  for (const [index, inner] of outermostFirst.entries()) {
    const outer = outermostFirst.slice(0, index).findLast(({ mountPath }) => isWithin(mountPath, inner.mountPath));
    if (!outer?.readOnly || unchangeable.has(outer.volume)) continue;
    // A link that leads nowhere here may lead somewhere in the container. If it does not, the engine says so.
    await makeMountPoint(node, outer, inner).catch(() => {});
  }
}

async function bytesUnder(path: string): Promise<number> {
  // Files come and go meanwhile.
  const unlessGone = (error: unknown): undefined | Promise<never> =>
    isDenied(error) ? Promise.reject(error) : undefined;
  const stats = await lstat(path).catch(unlessGone);
  let total = (stats?.blocks ?? 0) * SECTOR_BYTES;
  if (!stats?.isDirectory()) return total;
  for (const name of (await namesIn(path).catch(unlessGone)) ?? []) total += await bytesUnder(join(path, name));
  return total;
}

export function bytesUsed(node: RootAccess, folder: string): Promise<number> {
  return unlessDenied(
    node,
    () => bytesUnder(folder),
    async (script) => (Number.parseInt(await script('du -skx "$1" || true', folder), 10) || 0) * KIB,
  );
}

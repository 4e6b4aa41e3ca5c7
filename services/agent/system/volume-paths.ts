import { chmod, lstat, mkdir, realpath, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { ignoring } from './catching.ts';
import { isWithin } from './paths.ts';

/** What to make where a path is missing. */
export interface MissingPath {
  readonly folderMode: number;
  /** The last name is made an empty file instead of a folder. */
  readonly endsInFile?: boolean;
}

export function requireInside(top: string, resolved: string, below: string): void {
  if (!isWithin(top, resolved)) throw new Error(`${below} leads out of the volume`);
}

/** Creates `below` in `volume`. It checks one name at a time, since a pod may have left a link that leads out. */
export async function makeInside(volume: string, below: string, missing: MissingPath): Promise<void> {
  const { folderMode, endsInFile } = missing;
  const top = await realpath(volume);
  const names = below.split('/').filter(Boolean);
  let path = volume;
  for (const [index, name] of names.entries()) {
    path = join(path, name);
    const found = await lstat(path).catch(ignoring('ENOENT'));
    if (!found && isWithin(volume, path)) {
      const isFile = endsInFile && index === names.length - 1;
      const making = isFile ? writeFile(path, '', { flag: 'wx' }) : mkdir(path).then(() => chmod(path, folderMode));
      // Another container of the pod may be making the same path.
      await making.catch(ignoring('EEXIST'));
    }
    requireInside(top, await realpath(path), below);
  }
}

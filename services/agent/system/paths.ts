import { execFile } from 'node:child_process';
import { readdir } from 'node:fs/promises';
import { relative, resolve } from 'node:path';
import { promisify } from 'node:util';
import { BerthError, errnoOf, messageOf } from '../../../libs/basics/errors/berth-error.ts';
import { SH, SYSTEM_PATH } from './shell.ts';

/** The unit in which Linux counts a file's blocks and a disk's size, whatever the disk's own sectors are. */
export const SECTOR_BYTES = 512;

/** Whether `path` is `folder` or lies under it, going by their text. */
export function isWithin(folder: string, path: string): boolean {
  const below = relative(folder, path);
  return below !== '..' && !below.startsWith('../');
}

/** Empty for a folder that does not exist. */
export function namesIn(folder: string): Promise<string[]> {
  return readdir(folder).catch((error) => {
    if (errnoOf(error) === 'ENOENT' || errnoOf(error) === 'ENOTDIR') return [];
    throw error;
  });
}

/** Node's own `rm` starts on every file at once, which takes 2 KiB of memory for each. */
const REMOVE = `rm -rf "$1" 2>/dev/null && exit
  find "$1" -type d ! -perm -700 -exec chmod u+rwx {} ';' 2>/dev/null
  rm -rf "$1" 2>&1 | sed -n 1p >&2; [ ! -e "$1" ] && [ ! -L "$1" ]`;

/** Removes a folder even if a pod left read-only folders in it. Links are removed, never followed. */
export async function removeFolder(folder: string): Promise<void> {
  const env = { PATH: SYSTEM_PATH, LC_ALL: 'C' };
  await promisify(execFile)(SH, ['-c', REMOVE, 'sh', resolve(folder)], { env }).catch((cause) => {
    throw new BerthError('FailedPrecondition', cause.stderr?.trim() || messageOf(cause), { cause });
  });
}

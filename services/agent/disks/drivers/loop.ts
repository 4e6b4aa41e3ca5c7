import { readFile, writeFile } from 'node:fs/promises';
import { basename } from 'node:path';
import { IS_ROOT } from '../../system/shell.ts';
import { run } from '../tools/disk-tools.ts';

const queueFile = (loop: string, name: string): string => `/sys/block/${basename(loop)}/queue/${name}`;

/** The loop devices that show this file. */
export async function loopsOf(file: string): Promise<string[]> {
  const listed = await run('losetup', '--noheadings', '--output', 'NAME', '--associated', file);
  return listed.split('\n').filter(Boolean);
}

/** A loop device for the file: the one that it has, or a new one. */
export async function attachLoop(file: string): Promise<string> {
  const loop = await run('losetup', '--find', '--show', '--nooverlap', file);
  // Saves a second page cache. Not every file system has direct I/O.
  await run('losetup', '--direct-io=on', loop).catch(() => {});
  // A discard, as from a weekly fstrim, would free the file's blocks. This fails in a container, where /sys is
  // read-only.
  await writeFile(queueFile(loop, 'discard_max_bytes'), '0').catch(() => {});
  return loop;
}

/** The limit on discards stays on the loop device, and would apply to its next user. */
export async function allowDiscards(loop: string): Promise<void> {
  await readFile(queueFile(loop, 'discard_max_hw_bytes'))
    .then((most) => writeFile(queueFile(loop, 'discard_max_bytes'), most))
    .catch(() => {});
}

/** Mounts a file. Its loop device goes when the last mount of it does. */
export async function mountFile(file: string, mount: (loop: string) => Promise<unknown>): Promise<void> {
  const loop = await attachLoop(file);
  await mount(loop).finally(() => run('losetup', '--detach', loop));
}

/** Skips devices that detach themselves (AUTOCLEAR), since their numbers may be reused before losetup gets to them. */
export async function detachLoops(file: string): Promise<void> {
  if (!IS_ROOT || process.platform !== 'linux') return;
  const listed = await run('losetup', '--noheadings', '--raw', '--output', 'NAME,AUTOCLEAR', '--associated', file);
  for (const loop of listed.match(/^\S+(?= 0$)/gm) ?? []) {
    await allowDiscards(loop);
    await run('losetup', '--detach', loop);
  }
}

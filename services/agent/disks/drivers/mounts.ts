// Mount points, and the loop devices through which image files are mounted.
import { readFile, rmdir, stat, writeFile } from 'node:fs/promises';
import { basename, dirname } from 'node:path';
import { sleep } from '../../../../libs/basics/async/wait.ts';
import { errnoOf } from '../../../../libs/basics/errors/berth-error.ts';
import { IS_ROOT } from '../../system/shell.ts';
import { isPresent, run } from '../tools/disk-tools.ts';

const BRIEF_RETRY = { tries: 40, periodMs: 50 };

/** True also of a file system that has shut itself down, and answers nothing. */
export async function isMounted(path: string): Promise<boolean> {
  try {
    return (await stat(path)).dev !== (await stat(dirname(path))).dev;
  } catch (error) {
    if (errnoOf(error) !== 'ENOENT' && errnoOf(error) !== 'EIO') throw error;
    return errnoOf(error) === 'EIO';
  }
}

/** Retries for two seconds, since the kernel releases a mount or a loop device a moment after its last user does. */
export async function retryBriefly(work: () => Promise<unknown>): Promise<void> {
  for (let tries = 1; ; tries++) {
    try {
      return void (await work());
    } catch (error) {
      if (tries === BRIEF_RETRY.tries) throw error;
      await sleep(BRIEF_RETRY.periodMs);
    }
  }
}

export async function unmount(path: string): Promise<void> {
  if (await isMounted(path)) {
    const device = await run('findmnt', '--noheadings', '--output', 'SOURCE', '--mountpoint', path).catch(() => '');
    if (device.startsWith('/dev/loop')) await allowDiscards(device);
    await retryBriefly(() => run('umount', path));
  }
  // Pods' mount namespaces hold copies of the mount, and removing its folder is what lets go of those.
  if (await isPresent(path)) await rmdir(path);
}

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

/** The limit on discards stays on the loop device, and would apply to its next user. Recent kernels refuse to lift it. */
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
    // A fence leaves it read-only, which would apply to its next user too.
    await run('blockdev', '--setrw', loop).catch(() => {});
    await run('losetup', '--detach', loop);
  }
}

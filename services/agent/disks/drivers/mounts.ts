import { rmdir, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import { sleep } from '../../../../libs/basics/async/wait.ts';
import { errnoOf } from '../../../../libs/basics/errors/berth-error.ts';
import { isPresent, run } from '../tools/disk-tools.ts';
import { allowDiscards } from './loop.ts';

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

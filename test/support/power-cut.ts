import { readdirSync, readFileSync } from 'node:fs';
import { readIfPresent } from '../../libs/basics/files/private-files.ts';
import { allowDiscards, unmount } from '../../services/agent/disks/drivers/mounts.ts';
import { run } from '../../services/agent/disks/tools/disk-tools.ts';

/** The mount points of the loop devices under a folder, the latest first. */
function loopMountsUnder(folder: string): string[] {
  const mounts = readFileSync('/proc/self/mounts', 'utf8').split('\n');
  const fields = mounts.map((line) => line.split(' ')).reverse();
  return fields.flatMap(([source, path]) =>
    source?.startsWith('/dev/loop') && path?.startsWith(`${folder}/`) ? path : [],
  );
}

/** The loop devices that show a file under a folder, and that no unmount will detach. */
async function lastingLoopsUnder(folder: string): Promise<string[]> {
  const read = async (loop: string, name: string): Promise<string> =>
    String(await readIfPresent(`/sys/block/${loop}/loop/${name}`).catch(() => undefined));
  const loops: string[] = [];
  for (const loop of readdirSync('/sys/block')) {
    const isOurs = (await read(loop, 'backing_file')).startsWith(`${folder}/`);
    if (isOurs && (await read(loop, 'autoclear')).trim() === '0') loops.push(`/dev/${loop}`);
  }
  return loops;
}

/**
 * Does to the pools and volumes under a folder what a power cut does: they lose what was not on disk, and are left with
 * no mount and no loop device. Their users must have been killed.
 */
export async function dropMountsUnder(folder: string): Promise<void> {
  const [mounts, loops] = [loopMountsUnder(folder), await lastingLoopsUnder(folder)];
  // One that has been shut down already cannot be opened.
  for (const path of mounts) await run('xfs_io', '-x', '-r', '-c', 'shutdown', '-c', 'thaw', path).catch(() => {});
  for (const loop of loops) {
    await allowDiscards(loop);
    await run('blockdev', '--setrw', loop);
    await run('losetup', '--detach', loop);
  }
  for (const path of mounts) await unmount(path);
}

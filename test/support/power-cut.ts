import { readdirSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { readIfPresent } from '../../libs/basics/files/private-files.ts';
import { allowDiscards, unmount } from '../../services/agent/disks/drivers/mounts.ts';
import { run } from '../../services/agent/disks/tools/disk-tools.ts';
import { readFromProc } from '../../services/agent/system/process-table.ts';

/** The mount points of the loop devices under a folder, as a process sees them, the latest first. */
async function loopMountsUnder(folder: string, pid = process.pid): Promise<string[]> {
  // Another process may have ended since it was listed.
  const mounts = await readFile(`/proc/${pid}/mounts`, 'utf8').catch(() => '');
  const fields = mounts
    .split('\n')
    .map((line) => line.split(' '))
    .reverse();
  return fields.flatMap(([source, path]) =>
    source?.startsWith('/dev/loop') && path?.startsWith(`${folder}/`) ? path : [],
  );
}

/**
 * An agent that is killed between unmounting a volume and removing its folder leaves the mount's copies in pods' mount
 * namespaces. A real power cut would end them all, but here the other nodes' pods share the kernel, and run on.
 */
async function mountsLeftInPods(folder: string, own: readonly string[]): Promise<Set<string>> {
  const seen = await Promise.all((await readFromProc()).map(({ pid }) => loopMountsUnder(folder, pid)));
  return new Set(seen.flat().filter((path) => !own.includes(path)));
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
  const [mounts, loops] = [await loopMountsUnder(folder), await lastingLoopsUnder(folder)];
  // One that has been shut down already cannot be opened.
  for (const path of mounts) await run('xfs_io', '-x', '-r', '-c', 'shutdown', '-c', 'thaw', path).catch(() => {});
  for (const loop of loops) {
    await allowDiscards(loop);
    await run('blockdev', '--setrw', loop);
    await run('losetup', '--detach', loop);
  }
  for (const path of [...(await mountsLeftInPods(folder, mounts)), ...mounts]) await unmount(path);
}

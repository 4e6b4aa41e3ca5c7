import { readFileSync } from 'node:fs';
import { stat, statfs } from 'node:fs/promises';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { syncPath } from '../../../../libs/basics/files/durable-files.ts';

const EXT_MAGIC = 0xef53;
/** In a block device's `stat`: the sectors written, and those discarded. */
const SECTOR_FIELDS = [6, 13];

/** Differs from an earlier one if the volume has been written to since. Undefined if that cannot be told. */
export type WriteMark = string | undefined;

/** These files are the kernel's memory. Reading them through the thread pool would cost several times as much. */
const readSys = (path: string): string => readFileSync(`/sys/${path}`, 'latin1');

function loopMarkOf(device: number): { name: string; mark: string } {
  const folder = `dev/block/${(device >> 8) & 0xfff}:${(device & 0xff) | ((device >>> 12) & 0xfff00)}`;
  if (readSys(`${folder}/queue/iostats`).trim() !== '1') refuse('its loop device counts nothing');
  const identity = readSys(`${folder}/uevent`);
  const fields = readSys(`${folder}/stat`).trim().split(/\s+/);
  const [, name = ''] = /^DEVNAME=(.*)$/m.exec(identity) ?? [];
  return { name, mark: [identity, ...SECTOR_FIELDS.map((index) => fields[index])].join() };
}

/** A loop device counts only what has left the page cache, so each kind of volume needs a sign of the rest. */
async function readMark(path: string, block: boolean): Promise<WriteMark> {
  const { dev, rdev } = await stat(path);
  if (block) return syncPath(path).then(() => loopMarkOf(rdev).mark);
  const { type, bfree, ffree } = await statfs(path);
  if (type === EXT_MAGIC) {
    // Every write changes an mtime in the journal, and syncing a folder commits that. An empty journal costs no I/O.
    // An older kernel commits it only every five seconds, and until then just the free counts show a write.
    await syncPath(path);
    return [loopMarkOf(dev).mark, bfree, ffree].join();
  }
  const { name, mark } = loopMarkOf(dev);
  const [transactions] = /^trans .*/m.exec(readSys(`fs/xfs/${name}/stats/stats`)) ?? [];
  return transactions && [mark, transactions].join();
}

/** Starts no process. `path` is an image's data folder, or a block volume's loop device. */
export function writeMarkOf({ path, block }: { readonly path: string; readonly block: boolean }): Promise<WriteMark> {
  // Whatever is wrong, the sync of the capture that follows reports it.
  return readMark(path, block).catch(() => undefined);
}

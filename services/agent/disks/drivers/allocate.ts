import { open, stat, statfs } from 'node:fs/promises';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { describeBytes } from '../../../../libs/model/resources/quantity.ts';
import { SECTOR_BYTES } from '../../system/paths.ts';
import { run } from '../tools/disk-tools.ts';

/** A file takes no more than this share of what is free, so that the agent can still write its records. */
const SHARE_MAX = 0.98;
const CHUNK_MIN_BYTES = 1024 * 1024;

/** An empty file for an image. Copy-on-write is turned off, or on btrfs allocating the file would guarantee nothing. */
export async function createImageFile(file: string): Promise<void> {
  await (await open(file, 'wx', 0o600)).close();
  await run('chattr', '+C', file).catch(() => {});
}

export async function unallocatedBytes(file: string, bytes: number): Promise<number> {
  return Math.max(0, bytes - (await stat(file)).blocks * SECTOR_BYTES);
}

export async function freeBytesAt(path: string): Promise<number> {
  const { bavail, bsize } = await statfs(path);
  return bavail * bsize;
}

/** Allocates every block of a file, so that no neighbour can take the space. The content stays as it is. */
export async function allocate(file: string, bytes: number, { share = SHARE_MAX } = {}): Promise<void> {
  const [lacking, free] = await Promise.all([unallocatedBytes(file, bytes), freeBytesAt(file)]);
  // This is checked first, since a failing fallocate fills the disk before it gives up.
  if (lacking > share * free) {
    const message = `there is no room: its disk has ${describeBytes(free)} free, and it needs ${describeBytes(lacking)}`;
    throw new BerthError('ResourceExhausted', message);
  }
  const { size } = await stat(file);
  const from = (await unallocatedBytes(file, size)) === 0 ? size : 0;
  // XFS needs as much free space as one call asks for, even if that range is already allocated.
  const chunkBytes = CHUNK_MIN_BYTES * Math.ceil((free - lacking + 1) / 2 / CHUNK_MIN_BYTES);
  for (let offset = from; offset < bytes && process.platform === 'linux'; offset += chunkBytes) {
    const range = ['--offset', `${offset}`, '--length', `${Math.min(chunkBytes, bytes - offset)}`];
    await run('fallocate', ...range, file).catch(unlessUnsupported);
  }
  const opened = await open(file, 'r+');
  try {
    if ((await opened.stat()).size < bytes) await opened.truncate(bytes);
    await opened.sync();
  } finally {
    await opened.close();
  }
}

/**
 * Some file systems cannot allocate ahead. fallocate exits with 1 for every fault and Node has no binding for the
 * system call, so only the program's text, in the C locale, tells this case apart.
 */
function unlessUnsupported(error: Error): void {
  if (!/not supported|unsupported/.test(error.message)) throw error;
}

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createReadStream } from 'node:fs';
import { chmod, mkdir, open, rename, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { refuse } from '../../../libs/errors/berth-error.ts';
import { describeBytes } from '../../../libs/resources/quantity.ts';
import { syncPath } from '../../../libs/service/sync-path.ts';
import { namesIn, removeFolder } from '../paths.ts';
import { sizeOf, startsWithZeros } from './drivers/block.ts';
import { syncFileSystem, TOOL_ENVIRONMENT } from './tools.ts';
import { writeAll } from './transfer/blocks.ts';
import { walk } from './transfer/walk.ts';

const PIECE_BYTES = 256 * 1024;
const HEAD_BYTES = 1024 * 1024;
const COMPLAINT_MAX_LENGTH = 1_000;
/** BSD's tar keeps holes and attributes unasked. */
const GNU_ONLY = process.platform === 'linux' ? ['--sparse', '--xattrs', '--xattrs-include=user.*'] : [];
const NOT_EMPTY = 'it already holds data; import into a new claim';

function startTar(args: readonly string[], signal: AbortSignal) {
  const tar = spawn('tar', ['--numeric-owner', ...GNU_ONLY, ...args], { env: TOOL_ENVIRONMENT, signal });
  let complaint = '';
  tar.stderr.on('data', (text) => {
    complaint = `${complaint}${text}`.slice(0, COMPLAINT_MAX_LENGTH);
  });
  const ended = once(tar, 'close').then(([code]) => code === 0 || refuse(complaint.trim() || 'tar was stopped'));
  // Awaited once its streams are done with.
  ended.catch(() => {});
  return { tar, ended };
}

/** A folder as a tar archive, or a block volume as it is. */
export async function* archiveOf(path: string, block: boolean, signal: AbortSignal): AsyncIterable<Uint8Array> {
  const packing = block ? undefined : startTar(['--format=posix', '-c', '-f', '-', '-C', path, '.'], signal);
  const output: Readable = packing?.tar.stdout ?? createReadStream(path, { highWaterMark: PIECE_BYTES, signal });
  yield* output;
  await packing?.ended;
}

/** Root's tar makes them, and where the folder is not mounted nodev they would give a pod the node's own disks. */
async function refuseDeviceNodes(top: string): Promise<void> {
  if (process.getuid?.() !== 0) return;
  for await (const { path, stats } of walk(top)) {
    if (stats.isBlockDevice() || stats.isCharacterDevice()) refuse(`${JSON.stringify(path)} is a device node`);
  }
}

/** It is unpacked beside the empty folder and then takes its place, so an import that is cut short leaves no half. */
export async function unpackInto(path: string, archive: AsyncIterable<Uint8Array>, signal: AbortSignal): Promise<void> {
  if ((await namesIn(path)).length > 0) refuse(NOT_EMPTY);
  const draft = join(dirname(path), 'importing');
  await removeFolder(draft);
  await mkdir(draft);
  await chmod(draft, (await stat(path)).mode);
  const { tar, ended } = startTar(['--ignore-zeros', '-x', '-p', '-f', '-', '-C', draft], signal);
  try {
    const fed = pipeline(archive, tar.stdin);
    // Why tar gave up says more than the broken pipe that follows.
    await Promise.allSettled([fed, ended]);
    await ended;
    await fed;
    await refuseDeviceNodes(draft);
    await syncFileSystem(draft);
    await rename(draft, path);
    await syncPath(dirname(path));
  } finally {
    await removeFolder(draft);
  }
}

/** The first mebibyte is written last, so until the import is whole the device still looks blank. */
export async function writeDevice(path: string, image: AsyncIterable<Uint8Array>): Promise<void> {
  if (!(await startsWithZeros(path))) refuse(NOT_EMPTY);
  const room = await sizeOf(path);
  const head = Buffer.alloc(Math.min(HEAD_BYTES, room));
  const file = await open(path, 'r+');
  try {
    let position = 0;
    for await (const piece of image) {
      if (position + piece.length > room) refuse(`the image is larger than the volume's ${describeBytes(room)}`);
      const held = position < head.length ? Buffer.from(piece).copy(head, position) : 0;
      await writeAll(file, piece.subarray(held), position + held);
      position += piece.length;
    }
    await file.sync();
    await writeAll(file, head, 0);
    await file.sync();
  } finally {
    await file.close();
  }
}

// Each overwrite after a capture splits an extent, and a capture's cost grows with the number of extents. So the most
// fragmented windows are copied to fresh blocks, which the image and its clone are then both made to share. The two
// still match block for block, so nothing is sent again. The kernel compares the bytes before it shares any block, so
// neither a write meanwhile nor a crash can change what either file holds.
import { open } from 'node:fs/promises';
import { createLimiter } from '../../../../libs/basics/async/limiter.ts';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { SH } from '../../system/shell.ts';
import type { ClonedImage } from '../drivers/clones.ts';
import { defragmentingOf } from '../drivers/image-files.ts';
import { run } from '../tools/disk-tools.ts';
import { BlockReader } from '../transfer/blocks/block-reader.ts';
import { writeAll } from '../transfer/blocks/block-writer.ts';
import type { ExtentList } from '../transfer/blocks/extents.ts';
import { type ByteSpan, endOf } from '../transfer/blocks/spans.ts';

const WINDOW_BYTES = 1024 * 1024;
/** Up to this many, extents cost a capture less than rewriting them would. */
export const EXTENTS_ALLOWED = 32_768;
/** A window with fewer is not worth its writes. */
const WINDOW_EXTENTS_MIN = 16;
const WINDOWS_A_CAPTURE = 16;
const DIFFERS = 'Extents did not match';

/** One at a time, so that a pool needs room for only one scratch file. */
const serially = createLimiter(1);

const windowOf = (offset: number): number => Math.floor(offset / WINDOW_BYTES);

/** The worst windows, until enough extents would go. Those that have just changed would soon be split again. */
export function chooseWindows(extents: ExtentList, changed: readonly ByteSpan[], fileBytes: number): ByteSpan[] {
  let excess = extents.count - EXTENTS_ALLOWED;
  if (excess <= 0) return [];
  const counts = new Map<number, number>();
  for (let index = 0; index < extents.count; index++) {
    const window = windowOf(extents.at(index)?.offset ?? 0);
    counts.set(window, (counts.get(window) ?? 0) + 1);
  }
  for (const span of changed)
    for (let window = windowOf(span.offset); window <= windowOf(endOf(span) - 1); window++) counts.delete(window);
  const worst = [...counts].filter(([, count]) => count >= WINDOW_EXTENTS_MIN).sort(([, a], [, b]) => b - a);
  const chosen: ByteSpan[] = [];
  for (const [window, count] of worst.slice(0, WINDOWS_A_CAPTURE)) {
    const offset = window * WINDOW_BYTES;
    if (excess > 0) chosen.push({ offset, length: Math.min(WINDOW_BYTES, fileBytes - offset) });
    excess -= count - 1;
  }
  return chosen.sort((a, b) => a.offset - b.offset);
}

/** A window, and where its copy is in the scratch file. */
interface Copied extends ByteSpan {
  readonly from: number;
}

async function copyOut(clone: string, windows: readonly ByteSpan[], scratch: string): Promise<Copied[]> {
  const copied: Copied[] = [];
  const reader = await BlockReader.open(clone);
  try {
    const file = await open(scratch, 'r+');
    try {
      for await (const { offset, bytes } of reader.read(windows)) {
        const from = copied.length * WINDOW_BYTES;
        await writeAll(file, bytes, from);
        copied.push({ offset, length: bytes.length, from });
      }
      // The kernel compares what is in the page cache, which must therefore be on disk.
      await file.sync();
    } finally {
      await file.close();
    }
  } finally {
    await reader.close();
  }
  return copied;
}

/** Returns the windows that `file` now shares with the scratch file. The others have been written to. */
async function dedupe(scratch: string, file: string, windows: readonly Copied[]): Promise<Copied[]> {
  const commands = windows.flatMap(({ offset, length, from }) => [
    // Otherwise the kernel reads the window a page at a time, while writes wait.
    `pread -q -b ${length} ${offset} ${length}`,
    `dedupe /proc/self/fd/3 ${from} ${offset} ${length}`,
  ]);
  const script = 'from=$1; shift; xfs_io "$@" 3<"$from" 2>&1 || true';
  const said = await run(SH, '-c', script, 'dedupe', scratch, ...commands.flatMap((each) => ['-c', each]), file);
  const shared = windows.filter(({ offset, length }) =>
    said.includes(`deduped ${length}/${length} bytes at offset ${offset}\n`),
  );
  return shared.length > 0 || said.includes(DIFFERS) ? shared : refuse(`xfs_io failed: ${said.split('\n')[0]}`);
}

/** Call it just after a capture. The clone keeps its bytes, and its extents change. */
export function defragment({ image, clone, pool }: ClonedImage, windows: readonly ByteSpan[]): Promise<void> {
  const scratch = defragmentingOf(image);
  return serially(async () => {
    try {
      await pool.remove(scratch);
      await pool.reserve(scratch, WINDOWS_A_CAPTURE * WINDOW_BYTES);
      const shared = await dedupe(scratch, image, await copyOut(clone, windows, scratch));
      if (shared.length > 0) await dedupe(scratch, clone, shared);
    } finally {
      await pool.remove(scratch);
    }
  });
}

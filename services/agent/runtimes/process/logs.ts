import { type FileHandle, open } from 'node:fs/promises';
import { join } from 'node:path';
import { sleep } from '../../../../libs/basics/async/wait.ts';
import { ignoring } from '../../system/catching.ts';
import { namesIn } from '../../system/paths.ts';
import type { RunLogOptions } from '../runtime.ts';
import { shimIsAlive } from './shim.ts';

const CHUNK_BYTES = 64 * 1024;
const FOLLOW_PERIOD_MS = 40;
const NEWLINE = 10;

/** The shim writes log.0, log.1 and so on, and keeps the last two. */
interface LogPosition {
  readonly file: number;
  readonly offset: number;
}

async function logFiles(folder: string): Promise<number[]> {
  const names = (await namesIn(folder)).filter((name) => /^log\.\d+$/.test(name));
  return names.map((name) => Number(name.slice('log.'.length))).sort((a, b) => a - b);
}

function openLog(folder: string, file: number): Promise<FileHandle | undefined> {
  return open(join(folder, `log.${file}`)).catch(ignoring('ENOENT'));
}

async function readChunk(handle: FileHandle, offset: number, length = CHUNK_BYTES): Promise<Buffer> {
  const { buffer, bytesRead } = await handle.read(Buffer.allocUnsafe(length), 0, length, offset);
  return buffer.subarray(0, bytesRead);
}

/** Where the last `lines` lines begin. */
export async function findTail(folder: string, lines: number): Promise<LogPosition> {
  let wanted = lines;
  let atEnd = true;
  for (const file of (await logFiles(folder)).reverse()) {
    const handle = await openLog(folder, file);
    if (handle === undefined) break;
    try {
      const { size } = await handle.stat();
      if (lines === 0) return { file, offset: size };
      for (let end = size; end > 0; end -= CHUNK_BYTES) {
        const start = Math.max(0, end - CHUNK_BYTES);
        const chunk = await readChunk(handle, start, end - start);
        // The newline that ends the last line starts no line after it.
        for (let index = chunk.length - (atEnd ? 2 : 1); index >= 0; index--) {
          if (chunk[index] === NEWLINE && --wanted === 0) return { file, offset: start + index + 1 };
        }
        atEnd = false;
      }
    } finally {
      await handle.close();
    }
  }
  return { file: 0, offset: 0 };
}

/** Reads no faster than it is consumed. A reader that falls two files behind skips what was dropped. */
export async function* readLogsFrom(
  folder: string,
  from: LogPosition,
  options: RunLogOptions,
): AsyncIterable<Uint8Array> {
  const { follow = false, signal } = options;
  let { file, offset } = from;
  const lastFile = follow ? Number.POSITIVE_INFINITY : ((await logFiles(folder)).at(-1) ?? 0);
  let handle = await openLog(folder, file);
  try {
    while (!signal.aborted) {
      // Both are checked before reading, so nothing can be written between the last read and moving on.
      const more = follow && shimIsAlive(folder);
      const next = (await logFiles(folder)).find((each) => each > file && each <= lastFile);
      while (handle && !signal.aborted) {
        const chunk = await readChunk(handle, offset);
        if (chunk.length === 0) break;
        offset += chunk.length;
        yield chunk;
      }
      if (next !== undefined) {
        await handle?.close();
        [file, offset, handle] = [next, 0, await openLog(folder, next)];
      } else if (more) await sleep(FOLLOW_PERIOD_MS, signal);
      else return;
    }
  } finally {
    await handle?.close();
  }
}

export async function* readLogs(folder: string, options: RunLogOptions): AsyncIterable<Uint8Array> {
  const from = options.tailLines === undefined ? { file: 0, offset: 0 } : await findTail(folder, options.tailLines);
  yield* readLogsFrom(folder, from, options);
}

/** The start of the last line, for a status message. */
export async function lastLogLine(folder: string): Promise<string> {
  for await (const chunk of readLogs(folder, { tailLines: 1, signal: new AbortController().signal })) {
    return Buffer.from(chunk.subarray(0, 256)).toString().trim();
  }
  return '';
}

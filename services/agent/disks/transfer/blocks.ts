import { createHash } from 'node:crypto';
import type { FileHandle } from 'node:fs/promises';

/** Files are compared and sent in blocks of this size. */
export const BLOCK_BYTES = 256 * 1024;
const PAGE_BYTES = 4096;
const ZEROS = Buffer.alloc(BLOCK_BYTES);
export const NO_BYTES: Uint8Array = new Uint8Array();

export interface Span {
  readonly offset: bigint;
  readonly length: number;
}

/** An entry's path is Latin-1, which holds any bytes. */
export const pathUnder = (top: string, path: string): Buffer =>
  Buffer.concat([Buffer.from(top), Buffer.from(path, 'latin1')]);

export const zeros = (length: number): Buffer => ZEROS.subarray(0, length);
const isZero = (data: Uint8Array): boolean => zeros(data.length).equals(data);
export const isSame = (a: Uint8Array, b: Uint8Array): boolean => Buffer.compare(a, b) === 0;

export function hashOf(block: Uint8Array): Uint8Array {
  return isZero(block) ? NO_BYTES : createHash('sha256').update(block).digest();
}

export function digestOf(hashes: readonly Uint8Array[]): Uint8Array {
  const digest = createHash('sha256');
  for (const hash of hashes) digest.update(hash.length > 0 ? hash : zeros(32));
  return digest.digest();
}

/** Each block overwrites the last. What lies past the end of a file that has shrunk reads as zeros. */
export async function* blocksOf(file: FileHandle, { offset, length }: Span): AsyncIterable<Buffer> {
  const buffer = Buffer.allocUnsafe(Math.min(length, BLOCK_BYTES));
  for (let done = 0; done < length; done += BLOCK_BYTES) {
    const block = buffer.subarray(0, Math.min(BLOCK_BYTES, length - done));
    for (let filled = 0; filled < block.length; ) {
      const { bytesRead } = await file.read(block, filled, block.length - filled, Number(offset) + done + filled);
      if (bytesRead === 0) block.fill(0, filled);
      filled += bytesRead || block.length;
    }
    yield block;
  }
}

export async function hashesOf(file: FileHandle, span: Span): Promise<Uint8Array[]> {
  const hashes: Uint8Array[] = [];
  for await (const block of blocksOf(file, span)) hashes.push(hashOf(block));
  return hashes;
}

export async function writeAll(file: FileHandle, data: Uint8Array, position: number): Promise<void> {
  for (let done = 0; done < data.length; ) {
    done += (await file.write(data, done, data.length - done, position + done)).bytesWritten;
  }
}

/** Writes over zeros, skipping pages of zeros so that holes stay holes. */
export async function writeSparsely(file: FileHandle, data: Uint8Array, position: number): Promise<void> {
  const isHole = (at: number): boolean => isZero(data.subarray(at, at + PAGE_BYTES));
  for (let from = 0; from < data.length; from += PAGE_BYTES) {
    let to = from;
    while (to < data.length && !isHole(to)) to += PAGE_BYTES;
    await writeAll(file, data.subarray(from, to), position + from);
    from = to;
  }
}

import { createHash } from 'node:crypto';
import { constants, type FileHandle, open } from 'node:fs/promises';
import { errnoOf, refuse } from '../../../../../libs/basics/errors/berth-error.ts';
import { PIECE_MAX_BYTES } from '../network/link.ts';
import type { ByteSpan } from './spans.ts';

declare const WebAssembly: { Memory: new (size: { initial: number }) => { buffer: ArrayBuffer } };

const WASM_PAGE_BYTES = 64 * 1024;
const READS_AHEAD = 3;
export const ZEROS: Buffer = Buffer.alloc(PIECE_MAX_BYTES);

export const isZero = (bytes: Buffer): boolean => bytes.equals(ZEROS.subarray(0, bytes.length));

/** Empty for zeros. */
export function hashOf(bytes: Buffer): Buffer {
  return isZero(bytes) ? ZEROS.subarray(0, 0) : createHash('sha256').update(bytes).digest();
}

/** Reads an image or a device past the page cache, which may hold what the disk never took, or no longer has. */
export class BlockReader {
  readonly #file: FileHandle;
  /** Direct I/O needs aligned memory, and WebAssembly's is the only kind that Node gives out. */
  readonly #memory = new WebAssembly.Memory({ initial: ((READS_AHEAD + 1) * PIECE_MAX_BYTES) / WASM_PAGE_BYTES });

  private constructor(file: FileHandle) {
    this.#file = file;
  }

  static async open(path: string): Promise<BlockReader> {
    const file = await open(path, constants.O_RDONLY | constants.O_DIRECT).catch((error) =>
      // A file system without direct I/O, such as tmpfs.
      errnoOf(error) === 'EINVAL' ? open(path, 'r') : Promise.reject(error),
    );
    return new BlockReader(file);
  }

  /** Yields each span's bytes, up to a piece long. The buffer is reused once the next span is asked for. */
  async *read(spans: readonly ByteSpan[]): AsyncIterable<{ offset: number; bytes: Buffer }> {
    const reads: Promise<{ offset: number; bytes: Buffer }>[] = [];
    try {
      for (const [index, span] of spans.entries()) {
        const reading = this.#readInto(index % (READS_AHEAD + 1), span);
        reading.catch(() => {});
        if (reads.push(reading) > READS_AHEAD) yield* reads.splice(0, 1);
      }
      yield* reads;
    } finally {
      await Promise.allSettled(reads);
    }
  }

  close(): Promise<void> {
    return this.#file.close();
  }

  async #readInto(slot: number, { offset, length }: ByteSpan): Promise<{ offset: number; bytes: Buffer }> {
    const bytes = Buffer.from(this.#memory.buffer, slot * PIECE_MAX_BYTES, length);
    const { bytesRead } = await this.#file.read(bytes, 0, length, offset);
    return bytesRead === length ? { offset, bytes } : refuse(`it cannot be read past byte ${offset + bytesRead}`);
  }
}

import { createHash } from 'node:crypto';
import { read } from 'node:fs';
import { constants, type FileHandle, open } from 'node:fs/promises';
import { chunksOf } from '../../../../../libs/basics/async/chunks.ts';
import type { Limiter } from '../../../../../libs/basics/async/limiter.ts';
import { BerthError, errnoOf } from '../../../../../libs/basics/errors/berth-error.ts';
import { PIECE_MAX_BYTES } from '../network/link.ts';
import { type ByteSpan, bytesIn, endOf } from './spans.ts';

declare const WebAssembly: { Memory: new (size: { initial: number }) => { buffer: ArrayBuffer } };

const WASM_PAGE_BYTES = 64 * 1024;
const READS_AHEAD = 3;
export const ZEROS: Buffer = Buffer.alloc(PIECE_MAX_BYTES);

export const isZero = (bytes: Buffer): boolean => bytes.equals(ZEROS.subarray(0, bytes.length));

/** Empty for zeros. */
export function hashOf(bytes: Buffer): Buffer {
  return isZero(bytes) ? ZEROS.subarray(0, 0) : createHash('sha256').update(bytes).digest();
}

/** Spans, and their bytes one after another. */
export interface BlockBatch {
  readonly spans: readonly ByteSpan[];
  readonly bytes: Buffer;
}

/** Each span's part of a batch. With `joined`, spans that follow one another come as one. */
export function partsOf({ spans, bytes }: BlockBatch, { joined = false } = {}): { offset: number; bytes: Buffer }[] {
  const parts = [];
  let [start, end] = [0, 0];
  for (const [index, span] of spans.entries()) {
    end += span.length;
    if (joined && spans[index + 1]?.offset === endOf(span)) continue;
    parts.push({ offset: endOf(span) - (end - start), bytes: bytes.subarray(start, end) });
    start = end;
  }
  return parts;
}

/**
 * Queues a batch's reads or writes together. One at a time, each would wait for two threads to wake, which costs more
 * than a small span's I/O. It ends only once they all have, since the buffer is then reused.
 */
export function forEachPart(
  batch: BlockBatch,
  start: (part: { offset: number; bytes: Buffer }, done: (error: Error | null) => void) => void,
): Promise<void> {
  const parts = partsOf(batch, { joined: true });
  return new Promise((resolve, reject) => {
    let left = parts.length + 1;
    let failure: unknown;
    function done(error: unknown): void {
      failure ??= error;
      if (--left > 0) return;
      if (failure) reject(failure);
      else resolve();
    }
    for (const part of parts) {
      try {
        start(part, done);
      } catch (error) {
        done(error);
      }
    }
    done(null);
  });
}

/** Memory that no read is using. The next read takes it, unless the collector has. */
const spareMemory: WeakRef<ArrayBuffer>[] = [];

function takeMemory(): ArrayBuffer {
  while (spareMemory.length > 0) {
    const memory = spareMemory.pop()?.deref();
    if (memory) return memory;
  }
  // Direct I/O needs aligned memory, and WebAssembly's is the only kind that Node gives out.
  return new WebAssembly.Memory({ initial: ((READS_AHEAD + 1) * PIECE_MAX_BYTES) / WASM_PAGE_BYTES }).buffer;
}

/** Reads an image or a device past the page cache, which may hold what the disk never took, or no longer has. */
export class BlockReader {
  readonly #file: FileHandle;
  readonly #guard: Limiter;

  private constructor(file: FileHandle, guard: Limiter) {
    this.#file = file;
    this.#guard = guard;
  }

  /** Each batch is read within `guard`. */
  static async open(path: string, guard: Limiter = (work) => work()): Promise<BlockReader> {
    const file = await open(path, constants.O_RDONLY | constants.O_DIRECT).catch((error) =>
      // A file system without direct I/O, such as tmpfs.
      errnoOf(error) === 'EINVAL' ? open(path, 'r') : Promise.reject(error),
    );
    return new BlockReader(file, guard);
  }

  /** No span may be longer than a piece. A batch's buffer is reused once the next batch is asked for. */
  async *readBatches(spans: readonly ByteSpan[], batchBytes = PIECE_MAX_BYTES): AsyncIterable<BlockBatch> {
    const memory = takeMemory();
    const reads: Promise<BlockBatch>[] = [];
    let count = 0;
    try {
      for (const batch of chunksOf(spans, Math.min(batchBytes, PIECE_MAX_BYTES), ({ length }) => length)) {
        const bytes = Buffer.from(memory, (count++ % (READS_AHEAD + 1)) * PIECE_MAX_BYTES, PIECE_MAX_BYTES);
        const reading = this.#guard(() => this.#fill({ spans: batch, bytes }));
        reading.catch(() => {});
        if (reads.push(reading) > READS_AHEAD) yield* reads.splice(0, 1);
      }
      yield* reads;
    } finally {
      await Promise.allSettled(reads);
      spareMemory.push(new WeakRef(memory));
    }
  }

  /** The same, a span at a time. */
  async *read(spans: readonly ByteSpan[]): AsyncIterable<{ offset: number; bytes: Buffer }> {
    for await (const batch of this.readBatches(spans)) yield* partsOf(batch);
  }

  close(): Promise<void> {
    return this.#file.close();
  }

  async #fill(batch: BlockBatch): Promise<BlockBatch> {
    await forEachPart(batch, ({ offset, bytes }, done) =>
      read(this.#file.fd, bytes, 0, bytes.length, offset, (error, count) => {
        if (error || count === bytes.length) done(error);
        else done(new BerthError('FailedPrecondition', `it cannot be read past byte ${offset + count}`));
      }),
    );
    return { spans: batch.spans, bytes: batch.bytes.subarray(0, bytesIn(batch.spans)) };
  }
}

export async function withReader<Result>(
  opening: Promise<BlockReader>,
  work: (reader: BlockReader) => Promise<Result>,
): Promise<Result> {
  const reader = await opening;
  return work(reader).finally(() => reader.close());
}

export async function hashesOf(reader: BlockReader, spans: readonly ByteSpan[]): Promise<Buffer[]> {
  const hashes: Buffer[] = [];
  for await (const batch of reader.readBatches(spans))
    for (const { bytes } of partsOf(batch)) hashes.push(hashOf(bytes));
  return hashes;
}

import { write } from 'node:fs';
import { type FileHandle, open } from 'node:fs/promises';
import { promisify } from 'node:util';
import { PIECE_MAX_BYTES } from '../network/link.ts';
import { type BlockBatch, forEachPart, ZEROS } from './block-reader.ts';
import { type ByteSpan, merged, piecesOf } from './spans.ts';

/** A flush starts after this many bytes, so that the disk works while more data arrives. */
const FLUSH_BYTES = 64 * 1024 * 1024;

function writeFully(fd: number, bytes: Uint8Array, offset: number, done: (error: Error | null) => void): void {
  write(fd, bytes, 0, bytes.length, offset, (error, count) => {
    if (error || count === bytes.length) done(error);
    else writeFully(fd, bytes.subarray(count), offset + count, done);
  });
}

export const writeAll = ({ fd }: FileHandle, bytes: Uint8Array, offset: number): Promise<void> =>
  promisify(writeFully)(fd, bytes, offset);

/** Every write and sync goes through one open file, so the kernel reports each failure to it. */
export class BlockWriter {
  readonly #file: FileHandle;
  #unflushedBytes = 0;
  #flushing = Promise.resolve();

  private constructor(file: FileHandle) {
    this.#file = file;
  }

  /** Syncs what `work` wrote, however that ends. A failed sync replaces any other error, as it voids the file. */
  static async use<Result>(path: string, work: (writer: BlockWriter) => Promise<Result>): Promise<Result> {
    const writer = new BlockWriter(await open(path, 'r+'));
    return work(writer).finally(() => writer.#close());
  }

  async write(batch: BlockBatch): Promise<void> {
    await forEachPart(batch, ({ offset, bytes }, done) => writeFully(this.#file.fd, bytes, offset, done));
    this.#unflushedBytes += batch.bytes.length;
    if (this.#unflushedBytes < FLUSH_BYTES) return;
    await this.#flushing;
    [this.#flushing, this.#unflushedBytes] = [this.#file.datasync(), 0];
    this.#flushing.catch(() => {});
  }

  async writeZeros(spans: readonly ByteSpan[]): Promise<void> {
    for (const span of piecesOf(merged(spans), PIECE_MAX_BYTES))
      await this.write({ spans: [span], bytes: ZEROS.subarray(0, span.length) });
  }

  #close(): Promise<void> {
    return this.#flushing.then(() => this.#file.sync()).finally(() => this.#file.close());
  }
}

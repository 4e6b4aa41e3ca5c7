import { type FileHandle, open } from 'node:fs/promises';
import { BeginPass_Method as Method, type ReadBlocks } from '../../../../../gen/berth/internal/v1/transfer_pb.ts';
import { chunksOf } from '../../../../../libs/basics/async/chunks.ts';
import { BerthError, invalid } from '../../../../../libs/basics/errors/berth-error.ts';
import { describeBytes } from '../../../../../libs/model/resources/quantity.ts';
import { sizeOf } from '../../drivers/block.ts';
import { PeerError, type PeerLink, PIECE_MAX_BYTES } from '../network/link.ts';
import { finishPass, type Pacer, type PassOptions, type PassReceiver, receiveChanges } from '../pass.ts';
import { BlockReader, hashOf, isZero, ZEROS } from './block-reader.ts';
import { type ByteSpan, bytesIn, endOf, merged, piecesOf, spansFrom } from './spans.ts';

/** Where the source cannot tell what has changed, blocks of this size are compared by their hashes. */
const COMPARED_BYTES = 256 * 1024;
/** Under a rate limit, pieces are this small, so that progress shows and an interruption loses little. */
const CAPPED_PIECE_BYTES = 64 * 1024;
const PIECES_A_REQUEST = 256;
/** A flush starts after this many bytes, so that the disk works while more data arrives. */
const FLUSH_BYTES = 64 * 1024 * 1024;

/** The source's answer to one request. */
export async function sendBlocks(link: PeerLink, reader: BlockReader, request: ReadBlocks, pace: Pacer): Promise<void> {
  const { spans, hashes } = request;
  if (spans.some(({ length }) => length > PIECE_MAX_BYTES)) invalid('a span is longer than a piece');
  let index = 0;
  for await (const { offset, bytes } of reader.read(spans)) {
    const theirs = hashes[index++];
    if (theirs && hashOf(bytes).equals(theirs)) continue;
    const data = isZero(bytes) ? undefined : bytes;
    await pace(data?.length ?? 0);
    await link.send({ case: 'data', value: { offset, length: bytes.length } }, data);
  }
  await link.send({ case: 'end', value: true });
}

async function hashesOf(reader: BlockReader, spans: readonly ByteSpan[]): Promise<Buffer[]> {
  const hashes: Buffer[] = [];
  for await (const { bytes } of reader.read(spans)) hashes.push(hashOf(bytes));
  return hashes;
}

export async function writeAll(file: FileHandle, bytes: Uint8Array, offset: number): Promise<void> {
  for (let done = 0; done < bytes.length; ) {
    done += (await file.write(bytes, done, bytes.length - done, offset + done)).bytesWritten;
  }
}

/** Every write and sync goes through one open file, so the kernel reports each failure to it. */
class BlockWriter {
  readonly #file: FileHandle;
  #unflushedBytes = 0;
  #flushing = Promise.resolve();

  constructor(file: FileHandle) {
    this.#file = file;
  }

  async write(bytes: Buffer, offset: number): Promise<void> {
    await writeAll(this.#file, bytes, offset);
    this.#unflushedBytes += bytes.length;
    if (this.#unflushedBytes < FLUSH_BYTES) return;
    await this.#flushing;
    [this.#flushing, this.#unflushedBytes] = [this.#file.datasync(), 0];
    this.#flushing.catch(() => {});
  }

  close(): Promise<void> {
    return this.#flushing.then(() => this.#file.sync()).finally(() => this.#file.close());
  }
}

/** Makes an image or a device equal to the source's. One that is `empty` is known to hold only zeros. */
export function createBlockReceiver(device: string, { empty }: { empty: boolean }): PassReceiver {
  let since = '';
  /** The changed spans that are still to be fetched, including those of interrupted passes. */
  let pending: ByteSpan[] = [];
  let mustCompare = false;

  async function fetch(link: PeerLink, writer: BlockWriter, reader: BlockReader, options: PassOptions): Promise<void> {
    const { progress, bytesPerSecond } = options;
    const pieceBytes = mustCompare ? COMPARED_BYTES : bytesPerSecond ? CAPPED_PIECE_BYTES : PIECE_MAX_BYTES;
    const isBlank = empty;
    empty = false;
    let reached = 0;
    try {
      for (const spans of chunksOf(piecesOf(pending, pieceBytes), PIECES_A_REQUEST)) {
        const hashes = mustCompare && !isBlank ? await hashesOf(reader, spans) : [];
        await link.send({ case: 'read', value: { spans, hashes } });
        const unanswered = spans.values();
        const advanceTo = (offset: number): ByteSpan | undefined => {
          for (const span of unanswered) {
            progress.checkedBytes += span.length;
            if (span.offset === offset) return span;
          }
          return undefined;
        };
        for (let frame = await link.receive('data', 'end'); frame.case === 'data'; ) {
          const { bytes } = frame;
          const span = advanceTo(frame.value.offset);
          if (!span || (bytes.length > 0 && bytes.length !== span.length)) {
            throw new PeerError('DataLoss', 'the source sent blocks that were not asked for');
          }
          if (bytes.length > 0) await writer.write(bytes, span.offset);
          else if (!isBlank) await writer.write(ZEROS.subarray(0, span.length), span.offset);
          progress.sentBytes += bytes.length;
          progress.writes++;
          reached = endOf(span);
          frame = await link.receive('data', 'end');
        }
        advanceTo(Number.POSITIVE_INFINITY);
        reached = Math.max(...spans.map(endOf));
      }
    } finally {
      pending = spansFrom(reached, pending);
    }
    mustCompare = false;
  }

  return {
    async pull(link, options) {
      const { sealedBy, bytesPerSecond, progress } = options;
      await link.send({ case: 'begin', value: { method: Method.BLOCKS, since, empty, sealedBy, bytesPerSecond } });
      const changes = await receiveChanges(link);
      const capacityBytes = await sizeOf(device);
      if (capacityBytes < changes.bytes) {
        const message = `${describeBytes(changes.bytes)} do not fit in ${describeBytes(capacityBytes)}`;
        throw new BerthError('Unimplemented', message);
      }
      pending = changes.unknown ? [{ offset: 0, length: changes.bytes }] : merged([...pending, ...changes.spans]);
      if (pending.some((span) => endOf(span) > capacityBytes))
        throw new PeerError('DataLoss', 'the source has changed its size');
      mustCompare ||= changes.unknown;
      since = changes.version;
      progress.totalBytes = bytesIn(pending);
      const reader = await BlockReader.open(device);
      try {
        const writer = new BlockWriter(await open(device, 'r+'));
        // A failed sync replaces any other error, since it means that the copy cannot be trusted.
        await fetch(link, writer, reader, options).finally(() => writer.close());
      } finally {
        await reader.close();
      }
      await finishPass(link);
    },
  };
}

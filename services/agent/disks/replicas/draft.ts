import { chunksOf } from '../../../../libs/basics/async/chunks.ts';
import { BlockReader, hashesOf, withReader } from '../transfer/blocks/block-reader.ts';
import { BlockWriter } from '../transfer/blocks/block-writer.ts';
import { dataSpansOf, extentsOf } from '../transfer/blocks/extents.ts';
import { type BlockRequest, requestBlocks } from '../transfer/blocks/requests.ts';
import { type ByteSpan, bytesIn, endOf, merged, piecesOf, spansFrom } from '../transfer/blocks/spans.ts';
import { PeerError, type PeerLink, PIECE_MAX_BYTES } from '../transfer/network/link.ts';
import type { PassProgress } from '../transfer/pass.ts';
import { coarsened, SENT_SPANS_MAX } from './change-log.ts';

/** Blocks of this size are compared by their hashes. */
export const COMPARED_BYTES = 64 * 1024;
export const REQUEST_MAX_BYTES = 8 * 1024 * 1024;
/** Under a cap a request covers this much time, so that progress shows and the rate is even. */
const REQUEST_SECONDS = 0.125;

/** What a primary says has changed, up to one of its captures. */
export interface CapturedChanges {
  readonly version: string;
  readonly bytes: number;
  readonly volumeBytes: number;
  /** exact: the spans have changed. coarse: all that has changed is in them. unknown: they are all of its data. */
  readonly kind: 'exact' | 'coarse' | 'unknown';
  readonly spans: readonly ByteSpan[];
}

export interface FetchOptions {
  /** The lowest cap that applies, or 0. */
  bytesPerSecond(): number;
  pace(bytes: number): Promise<unknown>;
  /** The rest of each request. */
  request(): Omit<BlockRequest, 'spans'>;
  progress(): PassProgress;
  /** Asked between requests. True leaves the rest of the list for later. */
  shouldStop?(): boolean | Promise<boolean>;
}

export function requestBytesAt(bytesPerSecond: number): number {
  const pieces = Math.ceil((bytesPerSecond * REQUEST_SECONDS) / COMPARED_BYTES);
  return Math.min(REQUEST_MAX_BYTES, pieces * COMPARED_BYTES || Infinity);
}

/**
 * A replica's clone on its way to a version. It differs from that version only in `pending` and `backlog`, and in what
 * has changed since. So blocks may come from later captures too: they are fetched again with those captures' changes.
 */
export class Draft {
  readonly file: string;
  /** Empty until it has taken changes. */
  version = '';
  /** Known to differ, and not in the backlog. */
  pending: ByteSpan[] = [];
  /** To be compared, which is what a build or a rebuild does. */
  backlog: ByteSpan[] = [];

  constructor(file: string) {
    this.file = file;
  }

  get leftBytes(): number {
    return bytesIn(this.pending) + bytesIn(this.backlog);
  }

  async take({ version, bytes, kind, spans }: CapturedChanges): Promise<void> {
    if (spans.some(({ offset, length }) => !(offset >= 0 && length > 0 && offset + length <= bytes)))
      throw new PeerError('DataLoss', 'the primary lists changes outside its image');
    if (kind === 'exact') this.pending = merged([...this.pending, ...spans]);
    else if (kind === 'coarse') this.backlog = merged([...this.backlog, ...spans]);
    else {
      const own = dataSpansOf(await extentsOf(this.file));
      await BlockWriter.use(this.file, (writer) => writer.writeZeros(spansFrom(bytes, own)));
      const within = own.map(({ offset, length }) => ({ offset, length: Math.min(length, bytes - offset) }));
      [this.pending, this.backlog] = [[], merged([...spans, ...within.filter(({ length }) => length > 0)])];
    }
    if (this.pending.length > SENT_SPANS_MAX) this.backlog = merged([...this.backlog, ...this.pending]);
    this.backlog = [...coarsened({ spans: this.backlog }, SENT_SPANS_MAX).spans];
    this.pending = without(this.pending, this.backlog);
    this.version = version;
  }

  /** Works through one list, and runs `beforeSync`. After any error but a PeerError, the file is not to be trusted. */
  fetch(
    list: 'pending' | 'backlog',
    link: PeerLink,
    options: FetchOptions,
    beforeSync?: () => Promise<void>,
  ): Promise<void> {
    return BlockWriter.use(this.file, async (writer) => {
      while (this[list].length > 0) {
        await this.#fetchSome(list, link, writer, options);
        if (this[list].length > 0 && (await options.shouldStop?.())) break;
      }
      await beforeSync?.();
    });
  }

  async #fetchSome(
    list: 'pending' | 'backlog',
    link: PeerLink,
    writer: BlockWriter,
    options: FetchOptions,
  ): Promise<void> {
    const requestBytes = requestBytesAt(options.bytesPerSecond());
    const pieces = piecesOf(this[list], list === 'backlog' ? COMPARED_BYTES : Math.min(requestBytes, PIECE_MAX_BYTES));
    const [spans = []] = chunksOf(pieces, requestBytes, ({ length }) => length);
    const pacing = options.pace(bytesIn(spans));
    const hashes =
      list === 'backlog' ? await withReader(BlockReader.open(this.file), (reader) => hashesOf(reader, spans)) : [];
    for await (const { answered, data, zeros } of requestBlocks(link, { ...options.request(), spans, hashes })) {
      await writer.write(data);
      await writer.writeZeros(zeros);
      const progress = options.progress();
      progress.checkedBytes += bytesIn(answered);
      progress.sentBytes += data.bytes.length;
    }
    this[list] = spansFrom(Math.max(...spans.map(endOf)), this[list]);
    await pacing;
  }
}

/** What is in `spans` and not in `others`. Both are in order. */
export function without(spans: readonly ByteSpan[], others: readonly ByteSpan[]): ByteSpan[] {
  const rest: ByteSpan[] = [];
  let index = 0;
  for (const span of spans) {
    let { offset } = span;
    for (let other = others[index]; other && other.offset < endOf(span); other = others[++index]) {
      if (other.offset > offset) rest.push({ offset, length: other.offset - offset });
      offset = Math.max(offset, endOf(other));
      if (endOf(other) > endOf(span)) break;
    }
    if (offset < endOf(span)) rest.push({ offset, length: endOf(span) - offset });
  }
  return rest;
}

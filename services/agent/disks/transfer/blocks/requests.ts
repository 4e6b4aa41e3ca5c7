// The two ends of a request for blocks. Many small spans travel in one frame.
import type { MessageInitShape } from '@bufbuild/protobuf';
import type { ReadBlocks, ReplicaOfSchema } from '../../../../../gen/berth/internal/v1/transfer_pb.ts';
import { invalid } from '../../../../../libs/basics/errors/berth-error.ts';
import { PeerError, type PeerLink, PIECE_MAX_BYTES } from '../network/link.ts';
import type { Pacer } from '../pass.ts';
import { type BlockBatch, type BlockReader, hashOf, isZero, partsOf } from './block-reader.ts';
import { type ByteSpan, bytesIn } from './spans.ts';

export interface BlockRequest extends Partial<Pick<ReadBlocks, 'hashes' | 'batchBytes' | 'isBulk' | 'holdMs'>> {
  readonly spans: ByteSpan[];
  readonly replica?: MessageInitShape<typeof ReplicaOfSchema>;
}

export interface ReceivedBlocks {
  /** The spans that this answers. Those in neither `data` nor `zeros` match their hashes. */
  readonly answered: readonly ByteSpan[];
  readonly data: BlockBatch;
  readonly zeros: readonly ByteSpan[];
}

/** The source's answer to one request. */
export async function sendBlocks(
  link: PeerLink,
  reader: BlockReader,
  request: ReadBlocks,
  pace?: Pacer,
): Promise<void> {
  const { spans, hashes, batchBytes } = request;
  if (spans.some(({ length }) => !(length > 0 && length <= PIECE_MAX_BYTES)))
    invalid('a span is empty, or longer than a piece');
  let first = 0;
  for await (const batch of reader.readBatches(spans, batchBytes || undefined)) {
    const [sent, zeros]: [number[], number[]] = [[], []];
    let filled = 0;
    for (const [index, { bytes }] of partsOf(batch).entries()) {
      const theirs = hashes[first + index];
      if (theirs && (theirs.length === 0 ? isZero(bytes) : hashOf(bytes).equals(theirs))) continue;
      if (isZero(bytes)) zeros.push(index);
      else {
        if (sent.length < index) bytes.copy(batch.bytes, filled);
        sent.push(index);
        filled += bytes.length;
      }
    }
    first += batch.spans.length;
    await pace?.(filled);
    const value = { count: batch.spans.length, sent, zeros };
    await link.send({ case: 'blocks', value }, batch.bytes.subarray(0, filled));
  }
}

function notAskedFor(): never {
  throw new PeerError('DataLoss', 'the source sent blocks that were not asked for');
}

/** Yields the answer in the order of the spans. Its bytes are overwritten by the link's next frame. */
export async function* requestBlocks(link: PeerLink, request: BlockRequest): AsyncIterable<ReceivedBlocks> {
  await link.send({ case: 'read', value: request });
  for (let first = 0; first < request.spans.length; ) {
    const { value, bytes } = await link.receive('blocks');
    const answered = request.spans.slice(first, first + value.count);
    const spanAt = (index: number): ByteSpan => answered[index] ?? notAskedFor();
    const data = { spans: value.sent.map(spanAt), bytes };
    if (answered.length === 0 || bytesIn(data.spans) !== bytes.length) notAskedFor();
    first += answered.length;
    yield { answered, data, zeros: value.zeros.map(spanAt) };
  }
}

import { BeginPass_Method as Method } from '../../../../../gen/berth/internal/v1/transfer_pb.ts';
import { chunksOf } from '../../../../../libs/basics/async/chunks.ts';
import { BerthError } from '../../../../../libs/basics/errors/berth-error.ts';
import { describeBytes } from '../../../../../libs/model/resources/quantity.ts';
import { sizeOf } from '../../drivers/block.ts';
import { PeerError, type PeerLink, PIECE_MAX_BYTES } from '../network/link.ts';
import { finishPass, type PassOptions, type PassReceiver, receiveChanges } from '../pass.ts';
import { BlockReader, hashesOf, withReader } from './block-reader.ts';
import { BlockWriter } from './block-writer.ts';
import { requestBlocks } from './requests.ts';
import { type ByteSpan, bytesIn, endOf, merged, piecesOf, spansFrom } from './spans.ts';

/** Where the source cannot tell what has changed, blocks of this size are compared by their hashes. */
const COMPARED_BYTES = 256 * 1024;
/** Under a rate limit, pieces are this small, so that progress shows and an interruption loses little. */
const CAPPED_PIECE_BYTES = 64 * 1024;
const PIECES_A_REQUEST = 256;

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
        const request = { spans, hashes, batchBytes: bytesPerSecond ? CAPPED_PIECE_BYTES : 0 };
        for await (const { answered, data, zeros } of requestBlocks(link, request)) {
          await writer.write(data);
          if (!isBlank) await writer.writeZeros(zeros);
          progress.checkedBytes += bytesIn(answered);
          progress.sentBytes += data.bytes.length;
          progress.writes += data.spans.length + zeros.length;
          reached = Math.max(...answered.map(endOf));
        }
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
      await withReader(BlockReader.open(device), (reader) =>
        BlockWriter.use(device, (writer) => fetch(link, writer, reader, options)),
      );
      await finishPass(link);
    },
  };
}

import type { MoveOrder } from '../../../../gen/berth/internal/v1/disk_steps_pb.ts';
import type { SourceOffer } from '../../../../gen/berth/internal/v1/transfer_pb.ts';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { findCopy } from '../../../../libs/model/volumes/copies.ts';
import { type DiskContext, volumeOfOrder } from '../context.ts';
import { placeOfVolume } from '../copies/copies.ts';
import type { CopyRecord } from '../copies/records.ts';
import { PeerError, type PeerLink } from '../transfer/network/link.ts';
import { finishPass, type PassOptions, type PassReceiver } from '../transfer/pass.ts';
import { chooseMethod, createEmpty, openReceiver } from './copy-method.ts';

/** Makes the next pass of one move. */
export type MakePass = (options: PassOptions) => Promise<void>;

/** The destination's side of one move. Make each pass with the volume's lock held. */
export function receiveMove(context: DiskContext, order: MoveOrder): MakePass {
  const { copies, peers } = context;
  const { records } = copies;
  let receiver: PassReceiver | undefined;
  /** A write to the copy has failed. This is kept in memory too, since the failed disk may also refuse the record. */
  let isUntrusted = false;

  /** The copy that this move has begun and can continue. Any other is wiped, if that is safe. */
  async function resumable(): Promise<CopyRecord | undefined> {
    const old = records.get(order.volume);
    if (old?.closedMove === order.move) refuse('that move is over');
    if (old === undefined || old.stage === 'wiped') return undefined;
    if (old.move === order.move) {
      if (!isUntrusted && old.filling && (old.stage === 'incoming' || old.stage === 'verified')) return old;
    } else {
      // A superseded copy is left when this node was away during an earlier move. Anything else may be the only copy.
      const isSuperseded = old.stage === 'ready' ? old.generation < order.generation : old.move !== undefined;
      if (!isSuperseded) refuse(`this node has a copy of generation ${old.generation}, which it will not overwrite`);
    }
    await copies.wipe(old);
    return undefined;
  }

  async function begin(source: SourceOffer): Promise<CopyRecord> {
    const volume = volumeOfOrder(context, order, 'Incoming');
    const place = placeOfVolume(volume, findCopy(volume.spec, 'Incoming')?.allocation);
    const method = await chooseMethod(context, place, source);
    const record = await copies.begin(place, order.generation + 1, order.move);
    await createEmpty(copies, record, method);
    [receiver, isUntrusted] = [await openReceiver(copies, record, { method, source }), false];
    return records.save({ ...record, stage: 'incoming', filling: { method, sinceMs: Date.now() - 2_000 } });
  }

  async function pull(link: PeerLink, old: CopyRecord | undefined, options: PassOptions): Promise<void> {
    const { value: source } = await link.receive('offer');
    if (old?.stage === 'verified') {
      // A restored store may not know that the move was undone, and that the source has been written to since.
      await link.send({ case: 'begin', value: { sealedBy: order.move } });
      return finishPass(link);
    }
    const record = old ?? (await begin(source));
    const { method = 'files', sinceMs: writtenSinceMs } = record.filling ?? {};
    try {
      receiver ??= await openReceiver(copies, record, { method, source, writtenSinceMs });
      await receiver.pull(link, options);
      if (!options.sealedBy) return;
      // Mounting proves that the file system is whole. It also writes to it, so no further pass can build on the last.
      receiver = undefined;
      await copies.attach(record);
    } catch (error) {
      if (error instanceof PeerError) throw error;
      // After a failed write or sync, the page cache shows data that the disk does not have.
      [receiver, isUntrusted] = [undefined, true];
      await records.save({ ...record, filling: undefined });
      throw error;
    }
    await records.save({ ...record, stage: 'verified' });
  }

  return async (options) => {
    const { name } = metaOf(volumeOfOrder(context, order, 'Incoming'));
    const old = await resumable();
    await peers.withSource(name, options.signal, (link, isRelayed) => {
      options.progress.relayed = isRelayed;
      return pull(link, old, options);
    });
  };
}

import type { BeginPass } from '../../../../gen/berth/internal/v1/transfer_pb.ts';
import { BerthError, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { codeOf } from '../../../../libs/basics/errors/failure.ts';
import { syncPath } from '../../../../libs/basics/files/durable-files.ts';
import { findCopy } from '../../../../libs/model/volumes/copies.ts';
import { succeeds } from '../../system/catching.ts';
import { type DiskContext, readyCopy } from '../context.ts';
import type { CopyRecord } from '../copies/records.ts';
import { syncFileSystem } from '../tools/disk-tools.ts';
import type { PeerLink } from '../transfer/network/link.ts';
import { PassSender, type PassSource } from '../transfer/sender.ts';
import { checkSealed } from './seal.ts';

/** The source's side of moves and restores. */
export interface OutgoingTransfers {
  serve(link: PeerLink, id: string): Promise<void>;
  /** Ends any pass over a volume, and forgets the earlier ones. Call it without the volume's lock. */
  stop(id: string): Promise<void>;
}

/** Flushes a copy to its image or device, and returns that. A sealed copy is also made read-only. */
export async function flushToDevice({ copies }: DiskContext, record: CopyRecord, isSealed: boolean): Promise<string> {
  const { path } = await copies.attach(record);
  await (record.block ? syncPath(path) : syncFileSystem(path));
  if (isSealed && !record.block) await copies.fileSystems.remount(record, 'ro');
  return (await copies.driverOf(record).deviceOf(record)) ?? refuse('a folder has no blocks to copy');
}

function sourceOf(context: DiskContext, id: string): PassSource {
  const { copies, node } = context;
  const withLock = <Result>(work: (record: CopyRecord) => Promise<Result>): Promise<Result> =>
    copies.withLock(id, () => work(readyCopy(context, id)));
  const check = ({ sealedBy }: BeginPass): void =>
    sealedBy ? checkSealed(context, id, sealedBy) : void readyCopy(context, id);

  /** A clone is taken only if the ledger has charged its space to this node. */
  async function hasClone(record: CopyRecord): Promise<boolean> {
    const isCharged = findCopy(context.wanted().volumes.get(id)?.spec, 'Clone')?.allocation?.node === node;
    return isCharged && record.type === 'Directory' && succeeds(copies.directories.clones.open(record));
  }

  return {
    check,
    offer: () =>
      withLock(async (record) => {
        const volume = context.wanted().volumes.get(id);
        // The destination chooses its method only once, so the offer must wait until the PodSnapshot shows the move.
        if (volume && !findCopy(volume.spec, 'Incoming'))
          throw new BerthError('Aborted', `${node} has not heard of this yet`);
        return {
          deviceType: volume && (await copies.driverOf(record).deviceOf(record)) ? record.type : '',
          bytes: record.bytes,
          tracksExtents: await hasClone(record),
          rsyncProblem: await context.rsyncProblem(),
          uid: process.getuid?.(),
          gid: process.getgid?.(),
        };
      }),
    folder: () => withLock(async (record) => (await copies.attach(record)).path),
    flushToDevice: (pass) =>
      withLock(async (record) => {
        check(pass);
        const device = await flushToDevice(context, record, pass.sealedBy !== '');
        const [capture] = (await hasClone(record)) ? await copies.captures.capture([record]) : [];
        return { device, captured: capture && { ...capture, dataSpans: () => withLock(copies.captures.dataSpans) } };
      }),
  };
}

export function createOutgoing(contextOf: () => DiskContext): OutgoingTransfers {
  const senders = new Map<string, PassSender>();
  return {
    async serve(link, id) {
      const context = contextOf();
      const sender = senders.get(id) ?? new PassSender();
      // Only a volume keeps its sender. Many nodes may restore one volume snapshot at once, and each gets its own.
      if (context.wanted().volumes.has(id)) senders.set(id, sender);
      await sender.serve(link, sourceOf(context, id)).catch((err) => {
        context.log[codeOf(err) === 'Internal' ? 'error' : 'info']({ err, volume: id }, 'pass not served');
      });
    },
    async stop(id) {
      const sender = senders.get(id);
      senders.delete(id);
      await sender?.stop();
      if (sender) contextOf().copies.captures.forget(id);
    },
  };
}

import type { MoveOrder } from '../../../../gen/berth/internal/v1/disk_steps_pb.ts';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { type DiskContext, readyCopy, volumeOfOrder } from '../context.ts';
import type { CopyRecord } from '../copies/records.ts';
import { notFound } from '../tools/disk-tools.ts';

// Before a move's last pass, the source is sealed: its record names the move, and no pod is given the volume.

/** Once the seal is on disk, no saved PodSnapshot and no restart can give the volume to a pod here. */
export async function seal(context: DiskContext, order: MoveOrder): Promise<void> {
  const { copies } = context;
  await copies.withLock(order.volume, async () => {
    volumeOfOrder(context, order, 'Primary');
    const record = copies.records.get(order.volume);
    if (record?.stage !== 'ready' || record.generation !== order.generation) notFound('its data is not here');
    if (record.closedMove === order.move) refuse('that move is over');
    if (record.move !== order.move) await copies.records.save({ ...record, move: order.move });
  });
}

export async function unseal(context: DiskContext, order: MoveOrder): Promise<void> {
  const { records, withLock } = context.copies;
  await withLock(order.volume, async () => {
    volumeOfOrder(context, order, 'Primary');
    const record = records.get(order.volume);
    if (record?.stage !== 'ready' || (record.move ?? order.move) !== order.move) return;
    await dropSeal(context, record, order.move);
    context.revisit(order.volume);
  });
}

export function checkSealed(context: DiskContext, id: string, move: string): void {
  if (readyCopy(context, id).move !== move || context.usersOf(id).length > 0) refuse('the source is not sealed');
}

/** Gives the copy back to pods, and refuses that move's late steps. */
export async function dropSeal({ copies }: DiskContext, record: CopyRecord, move: string): Promise<CopyRecord> {
  // A file system that stays read-only has failed. The next reconcile reports and repairs it.
  if (record.move) await copies.fileSystems.remount(record, 'rw').catch(() => {});
  return copies.records.save({ ...record, move: undefined, closedMove: move });
}

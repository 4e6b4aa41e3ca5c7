import type { DataState, VolumeSnapshot } from '../../../../gen/berth/v1/volume_pb.ts';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import type { DiskContext } from '../context.ts';
import { placeOfSnapshot } from '../copies/copies.ts';
import { adopt, destroy, ready } from '../copies/life-cycle.ts';
import { notFound } from '../tools/disk-tools.ts';

/** Takes, attaches or wipes a VolumeSnapshot. Call it with its lock held. */
export async function reconcileSnapshot(context: DiskContext, snapshot: VolumeSnapshot): Promise<DataState> {
  const { copies, signal } = context;
  const { wiping, creationTime, volume } = snapshot.status ?? {};
  const place = placeOfSnapshot(snapshot);
  if (wiping) return destroy(context, place, Boolean(creationTime));
  let record = copies.records.get(place.id);
  if (creationTime) record ??= await adopt(context, place, 0);
  else if (record === undefined || record.stage === 'making') {
    const making = await copies.begin(place, 0);
    await copies.withLock(volume?.uid ?? '', async () => {
      const source = copies.records.get(volume?.uid ?? '');
      if (source?.stage !== 'ready') refuse('its volume is no longer on this node');
      if (source.move) refuse('its volume is being moved');
      const driver = copies.driverOf(source);
      await (driver.snapshot?.(source, making, signal) ?? refuse(`a ${source.type} volume cannot have snapshots`));
    });
    // A snapshot counts only once it has been seen to mount.
    await copies.attach(making);
    record = await copies.records.save({ ...making, stage: 'ready' });
  }
  if (record.stage !== 'ready') notFound(`the snapshot here is ${record.stage}`);
  return ready(await copies.attach(record), record.bytes);
}

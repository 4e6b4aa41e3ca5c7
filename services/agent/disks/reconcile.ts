import { create } from '@bufbuild/protobuf';
import {
  type DataState,
  DataStateSchema,
  type PersistentVolume,
  type VolumeSnapshot,
} from '../../../gen/berth/v1/volume_pb.ts';
import { hasCode, messageOf, refuse } from '../../../libs/basics/errors/berth-error.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import { copiesOf } from '../../../libs/model/volumes/copies.ts';
import { ENDED_MOVE_ANNOTATION } from '../../../libs/model/volumes/moves.ts';
import type { DiskContext } from './context.ts';
import { placeOfSnapshot, placeOfVolume } from './copies/copies.ts';
import type { CopyPlace, CopyRecord } from './copies/records.ts';
import { startsWithZeros } from './drivers/block.ts';
import type { AttachedCopy } from './drivers/driver.ts';
import { chooseMethod, createEmpty, openReceiver } from './moves/copy-method.ts';
import { dropSeal } from './moves/seal.ts';
import { attachWritable, repair, takesWrites } from './repair.ts';
import { notFound } from './tools/disk-tools.ts';
import { dropUnfinishedImport } from './transfer/archive.ts';
import { noProgress } from './transfer/pass.ts';

function ready(attached: AttachedCopy, bytes: number, message = ''): DataState {
  return create(DataStateSchema, { ...attached, state: 'Ready', bytes: BigInt(bytes), message });
}

/** The volume that now has this device, if any. A restored store may list a volume whose disk has since been reused. */
function successorOf({ copies }: DiskContext, { type, pool }: CopyPlace): CopyRecord | undefined {
  if (type !== 'Device') return undefined;
  return copies.records.all().find((each) => each.pool === pool && each.stage !== 'wiped');
}

/** Recreates the record of a copy when the agent's folder was lost. The data must be found under its own uid. */
async function adopt(context: DiskContext, place: CopyPlace, generation: number): Promise<CopyRecord> {
  const { copies } = context;
  const successor = successorOf(context, place);
  if (successor) notFound(`${place.pool} now holds another volume, ${successor.id}`);
  const { path } = await copies.attach(place);
  // A raw disk carries no uid, so all that can be told is whether it has been wiped.
  if (place.type === 'Device' && place.block && (await startsWithZeros(path))) notFound(`${place.pool} is blank`);
  return copies.records.save({ ...place, stage: 'ready', generation, users: [] });
}

async function destroy(context: DiskContext, place: CopyPlace, wasMade: boolean): Promise<DataState> {
  const { copies } = context;
  if (context.usersOf(place.id).length > 0) refuse('a pod is still using it');
  // If the volume was never made and has no record, whatever is on the disk is someone else's.
  const mayBeHere = wasMade && !successorOf(context, place);
  const lost: CopyRecord | undefined = mayBeHere ? { ...place, stage: 'ready', generation: 0, users: [] } : undefined;
  const record = copies.records.get(place.id) ?? lost;
  if (record) await copies.wipe(record);
  return create(DataStateSchema, { state: 'Wiped' });
}

/** Each try starts from an empty place, so nothing that a failed one wrote is relied on. */
function restore(context: DiskContext, volume: string, place: CopyPlace): Promise<void> {
  const { copies, peers, signal } = context;
  return peers.withSource(volume, signal, async (link) => {
    const { value: source } = await link.receive('offer');
    const method = await chooseMethod(context, place, source);
    await createEmpty(copies, place, method);
    const receiver = await openReceiver(copies, place, { method, source });
    await receiver.pull(link, { signal, progress: noProgress(), isSnapshot: true });
  });
}

async function provision(context: DiskContext, volume: PersistentVolume, place: CopyPlace): Promise<CopyRecord> {
  const { copies } = context;
  const record = await copies.begin(place, volume.spec?.dataGeneration ?? 0);
  await (volume.spec?.origin ? restore(context, metaOf(volume).name, record) : copies.driverOf(record).create(record));
  return copies.records.save({ ...record, stage: 'ready' });
}

/** The record of a copy that holds the volume's current data, making the volume if it is new. */
async function currentCopy(context: DiskContext, volume: PersistentVolume, place: CopyPlace): Promise<CopyRecord> {
  const { records } = context.copies;
  const generation = volume.spec?.dataGeneration ?? 0;
  const record = records.get(place.id);
  if (!volume.status?.provisioned && (!record || record.stage === 'making')) return provision(context, volume, place);
  if (record === undefined) return adopt(context, place, generation);
  if (record.generation !== generation)
    notFound(`the copy here is of generation ${record.generation}, not ${generation}`);
  if (record.stage === 'verified')
    return records.save({ ...record, stage: 'ready', move: undefined, filling: undefined });
  if (record.stage !== 'ready') notFound(`the copy here is ${record.stage}`);
  const { move } = record;
  return move && move === metaOf(volume).annotations[ENDED_MOVE_ANNOTATION] ? dropSeal(context, record, move) : record;
}

/** Makes, attaches, grows or wipes a volume that is allocated on this node. Call it with the volume's lock held. */
export async function reconcileVolume(
  context: DiskContext,
  volume: PersistentVolume,
  mayRepair: boolean,
): Promise<DataState> {
  const { copies } = context;
  const { origin } = volume.spec ?? {};
  const place = placeOfVolume(volume);
  const isWiping = volume.status?.phase === 'Wiping';
  if (origin?.readOnly) {
    if (isWiping) return create(DataStateSchema, { state: 'Wiped' });
    const snapshot = copies.records.get(origin.snapshot?.uid ?? '');
    if (snapshot?.stage !== 'ready') notFound('its snapshot is not here');
    return ready(await copies.withLock(snapshot.id, () => copies.attach(snapshot)), 0);
  }
  if (isWiping) return destroy(context, place, volume.status?.provisioned ?? false);

  const record = await currentCopy(context, volume, place);
  const attached = await attachWritable(context, record).catch((error) =>
    mayRepair && !record.move && hasCode(error, 'DataLoss') ? repair(context, record, error) : Promise.reject(error),
  );
  // Leftovers do not keep the volume from its pods, and the next reconcile tries again.
  const warn = (err: unknown): void => context.log.warn({ err, volume: record.id }, 'leftover files not removed');
  if (takesWrites(record)) await dropUnfinishedImport(attached.path).catch(warn);
  const driver = copies.driverOf(record);
  if (copiesOf(volume.spec).length === 0) await driver.untrack?.(record).catch(warn);
  // On a full disk the volume stays sparse, and the next reconcile tries again.
  await driver.keepAllocated?.(record).catch(() => {});
  if (record.bytes >= place.bytes || record.move) return ready(attached, record.bytes);
  try {
    const grown = { ...record, bytes: place.bytes, isUnchecked: undefined };
    await driver.grow?.(grown, { idle: context.usersOf(place.id).length === 0 });
    await copies.records.save(grown);
    return ready(await copies.attach(grown), grown.bytes);
  } catch (error) {
    return ready(await copies.attach(record), record.bytes, messageOf(error));
  }
}

/** The same for a VolumeSnapshot. */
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

import { create } from '@bufbuild/protobuf';
import { type DataState, DataStateSchema, type PersistentVolume } from '../../../gen/berth/v1/volume_pb.ts';
import { hasCode, messageOf } from '../../../libs/basics/errors/berth-error.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import { copyOn, movingCopyOf } from '../../../libs/model/volumes/copies.ts';
import { ENDED_MOVE_ANNOTATION } from '../../../libs/model/volumes/moves.ts';
import type { DiskContext } from './context.ts';
import { placeOfVolume } from './copies/copies.ts';
import { adopt, destroy, ready } from './copies/life-cycle.ts';
import type { CopyPlace, CopyRecord } from './copies/records.ts';
import { chooseMethod, createEmpty, openReceiver } from './moves/copy-method.ts';
import { dropSeal } from './moves/seal.ts';
import { attachWritable, repair, takesWrites } from './repair.ts';
import { notFound } from './tools/disk-tools.ts';
import { dropUnfinishedImport } from './transfer/archive.ts';
import { noProgress } from './transfer/pass.ts';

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
  const isNew = !volume.status?.provisioned && !volume.spec?.divergedFrom;
  if (isNew && (!record || record.stage === 'making')) return provision(context, volume, place);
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
  const isNew = !volume.status?.provisioned && (copies.records.get(place.id)?.stage ?? 'making') === 'making';
  if (isNew && volume.spec?.fromBackup) return context.backups.fill(volume);

  const record = await currentCopy(context, volume, place);
  const attached = await attachWritable(context, record).catch((error) =>
    mayRepair && !record.move && hasCode(error, 'DataLoss') ? repair(context, record, error) : Promise.reject(error),
  );
  // Leftovers do not keep the volume from its pods, and the next reconcile tries again.
  const warn = (err: unknown): void => context.log.warn({ err, volume: record.id }, 'leftover files not removed');
  if (takesWrites(record)) await dropUnfinishedImport(attached.path).catch(warn);
  const driver = copies.driverOf(record);
  if (!copyOn(volume.spec, context.node, 'Clone') && !movingCopyOf(volume.spec))
    await driver.untrack?.(record).catch(warn);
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

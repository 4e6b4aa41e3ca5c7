import { create } from '@bufbuild/protobuf';
import { type DataState, DataStateSchema, type VolumeSnapshot } from '../../../../gen/berth/v1/volume_pb.ts';
import type { Limiter } from '../../../../libs/basics/async/limiter.ts';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import {
  SNAPSHOT_GROUP_ANNOTATION,
  SNAPSHOT_GROUP_SIZE_ANNOTATION,
} from '../../../../libs/model/volumes/replication.ts';
import type { DiskContext } from '../context.ts';
import { type Copies, placeOfSnapshot } from '../copies/copies.ts';
import { adopt, destroy, ready } from '../copies/life-cycle.ts';
import type { CopyRecord } from '../copies/records.ts';
import { withLocks } from '../replicas/locks.ts';
import { notFound } from '../tools/disk-tools.ts';
import { type Reflink, reflinkAtOneInstant } from './reflink.ts';

const TAKEN_APART = 'it is not an image in a pool, so it does not hold the same instant as the rest of its group';

const uidOf = (snapshot: VolumeSnapshot): string => metaOf(snapshot).uid;
const volumeOf = ({ status }: VolumeSnapshot): string => status?.volume?.uid ?? '';
const pending = (message: string): DataState => create(DataStateSchema, { state: 'Pending', message });

function sizeOfGroup(snapshot: VolumeSnapshot): number {
  const { annotations } = metaOf(snapshot);
  return annotations[SNAPSHOT_GROUP_ANNOTATION] ? Number(annotations[SNAPSHOT_GROUP_SIZE_ANNOTATION]) : 1;
}

/** Those of its group that have reached this node, by uid. A snapshot in no group is a group of one. */
function groupOf({ wanted }: DiskContext, snapshot: VolumeSnapshot): VolumeSnapshot[] {
  const { namespace, annotations } = metaOf(snapshot);
  const name = annotations[SNAPSHOT_GROUP_ANNOTATION];
  if (!name) return [snapshot];
  return [...wanted().snapshots.values()]
    .filter((each) => metaOf(each).namespace === namespace && !each.status?.wiping)
    .filter((each) => metaOf(each).annotations[SNAPSHOT_GROUP_ANNOTATION] === name)
    .sort((a, b) => (uidOf(a) < uidOf(b) ? -1 : 1));
}

const locksOf = (copies: Copies, ids: readonly string[]): Limiter[] =>
  [...new Set(ids)].map((id) => (work) => copies.withLock(id, work));

/** Pooled images at one instant, and then the others in turn. */
async function fill({ copies, signal }: DiskContext, pairs: readonly { volume: string; copy: CopyRecord }[]) {
  const reflinks: Reflink[] = [];
  const others: { source: CopyRecord; copy: CopyRecord }[] = [];
  for (const { volume, copy } of pairs) {
    const source = copies.records.get(volume);
    if (source?.stage !== 'ready') refuse('its volume is no longer on this node');
    if (source.move) refuse('its volume is being moved');
    const { path, pooled } = await copies.attach(source);
    const files = pooled && (await copies.directories.reserveSnapshot(source, copy));
    if (files) reflinks.push({ ...files, path, block: source.block });
    else others.push({ source, copy });
  }
  if (reflinks.length > 0) await reflinkAtOneInstant(reflinks);
  for (const { source, copy } of others) {
    const driver = copies.driverOf(source);
    await (driver.snapshot?.(source, copy, signal) ?? refuse(`a ${source.type} volume cannot have snapshots`));
  }
}

/** Takes a whole group. Call it with all of their locks held. */
async function take(context: DiskContext, group: readonly VolumeSnapshot[]): Promise<void> {
  const { copies } = context;
  // One of them may have been wiped while its lock was awaited.
  if (group.slice(1).some((each) => context.wanted().snapshots.get(uidOf(each))?.status?.wiping !== false))
    refuse('a snapshot of its group is being deleted');
  const pairs: { volume: string; copy: CopyRecord }[] = [];
  for (const each of group) pairs.push({ volume: volumeOf(each), copy: await copies.begin(placeOfSnapshot(each), 0) });
  await withLocks(locksOf(copies, group.map(volumeOf)), () => fill(context, pairs));
  // A snapshot counts only once it has been seen to mount.
  for (const { copy } of pairs) await copies.attach(copy);
  for (const { copy } of pairs) await copies.records.save({ ...copy, stage: 'ready' });
}

/** Returns what the snapshot waits for, or nothing once its record is ready. The first of a group takes them all. */
async function takeWithGroup(context: DiskContext, snapshot: VolumeSnapshot): Promise<string | undefined> {
  const { copies } = context;
  const [group, size] = [groupOf(context, snapshot), sizeOfGroup(snapshot)];
  if (group.some((each) => each.status?.creationTime || copies.records.get(uidOf(each))?.stage === 'ready')) {
    // No record is ready until all are filled, so one that is still being made was cut short just before it was saved.
    const record = copies.records.get(uidOf(snapshot)) ?? refuse('its group was taken without it');
    return void (await copies.records.save({ ...record, stage: 'ready' }));
  }
  if (!Number.isInteger(size) || size < group.length)
    refuse(`${SNAPSHOT_GROUP_SIZE_ANNOTATION} must be the number of snapshots in its group`);
  if (group.length < size) return `it waits for its group, of which ${group.length} of ${size} are on ${context.node}`;
  const [first = snapshot, ...rest] = group;
  if (uidOf(first) !== uidOf(snapshot)) {
    context.revisit(uidOf(first));
    return `it is taken together with ${metaOf(first).name}`;
  }
  await withLocks(locksOf(copies, rest.map(uidOf)), () => take(context, group));
  for (const each of rest) context.revisit(uidOf(each));
  return undefined;
}

/** Takes, attaches or wipes a VolumeSnapshot. Call it with its lock held. */
export async function reconcileSnapshot(context: DiskContext, snapshot: VolumeSnapshot): Promise<DataState> {
  const { copies } = context;
  const { wiping, creationTime } = snapshot.status ?? {};
  const place = placeOfSnapshot(snapshot);
  if (wiping) return destroy(context, place, Boolean(creationTime));
  if (!creationTime && (copies.records.get(place.id)?.stage ?? 'making') === 'making') {
    const awaited = await takeWithGroup(context, snapshot);
    if (awaited) return pending(awaited);
  }
  const record = copies.records.get(place.id) ?? (await adopt(context, place, 0));
  if (record.stage !== 'ready') notFound(`the snapshot here is ${record.stage}`);
  const attached = await copies.attach(record);
  return ready(attached, record.bytes, sizeOfGroup(snapshot) > 1 && !attached.pooled ? TAKEN_APART : '');
}

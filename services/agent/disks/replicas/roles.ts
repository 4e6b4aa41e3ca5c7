// How a copy becomes a replica, and stops being one. Each function runs with the volume's lock held, and with no other
// work on the replica's files. Each can be repeated after a kill.
import type { PersistentVolume, VolumeCopy } from '../../../../gen/berth/v1/volume_pb.ts';
import { BerthError, hasCode, messageOf, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { stampOf } from '../capture/captures.ts';
import { placeOfVolume } from '../copies/copies.ts';
import type { CopyPlace, CopyRecord } from '../copies/records.ts';
import { imageBytes } from '../drivers/image-files.ts';
import { reflinkOver } from '../drivers/reflinks.ts';
import { notFound } from '../tools/disk-tools.ts';
import { startLog, versionOf } from './change-log.ts';
import { bootClockMs, UNKNOWN_AGE_MS } from './clock.ts';
import type { ReplicaContext } from './replica.ts';
import { ReplicaFiles } from './replica-files.ts';
import type { Sources } from './sources.ts';

export interface RoleContext extends ReplicaContext {
  readonly sources: Sources;
}

/** The volumes on this node that were made of this one's former primary copies. */
export function divergedFrom({ node, wanted }: ReplicaContext, uid: string): PersistentVolume[] {
  return [...wanted().volumes.values()].filter(
    ({ spec }) => spec?.divergedFrom?.volume?.uid === uid && spec.allocation?.node === node,
  );
}

/** Whether a diverged volume is to have this copy. */
function isClaimed(context: ReplicaContext, { id, generation }: CopyRecord): boolean {
  return divergedFrom(context, id).some(({ spec }) => generation <= (spec?.divergedFrom?.generation ?? 0));
}

function awaitSettingAside(): never {
  throw new BerthError('Aborted', 'its diverged copy is being set aside');
}

/** A primary copy that a move sealed and then switched away from. It holds nothing that the new one lacks. */
function isMovedFrom(context: ReplicaContext, record: CopyRecord, generation: number): boolean {
  const isSealed = record.stage === 'ready' && record.move !== undefined && context.usersOf(record.id).length === 0;
  return isSealed && record.generation < generation && !isClaimed(context, record);
}

/**
 * If the agent's folder was lost, a replica's mark stands in for its record. Files without one may be a former primary
 * copy, with writes that no other has.
 */
async function findRecord(context: ReplicaContext, place: CopyPlace): Promise<CopyRecord | undefined> {
  const { records, directories } = context.copies;
  const record = records.get(place.id);
  if (record || place.type !== 'Directory') return record;
  const mark = await directories.replicaMarks.read(place);
  // Its size is not known, so it is grown to whatever it should have.
  if (mark) return { ...place, ...mark, stage: 'replica', bytes: 0, users: [] };
  await directories.checkVacant(place).catch((error) => {
    if (!hasCode(error, 'FailedPrecondition')) throw error;
    if (divergedFrom(context, place.id).some((each) => !records.get(metaOf(each).uid))) awaitSettingAside();
    refuse(`${messageOf(error)}, and may be a former primary copy; remove it if it is not needed`);
  });
  return undefined;
}

/** A build compares every block, so it may start from anything. A diverged copy has most of what it would be sent. */
async function seed(context: ReplicaContext, place: CopyPlace, clone: string): Promise<void> {
  const { records, directories } = context.copies;
  const diverged = divergedFrom(context, place.id)
    .flatMap(({ metadata }) => records.get(metadata?.uid ?? '') ?? [])
    .findLast(({ stage, pool, bytes }) => stage === 'ready' && pool === place.pool && bytes <= place.bytes);
  if (!diverged) return;
  const image = await directories.deviceOf(diverged);
  if (!image) return;
  await reflinkOver([{ image, to: clone }]).catch((err) =>
    context.log.info({ err, volume: place.id }, 'replica not started from the diverged copy'),
  );
}

async function make(context: RoleContext, place: CopyPlace, generation: number): Promise<CopyRecord> {
  const { copies } = context;
  if (place.type !== 'Directory') refuse(`a ${place.type} volume cannot have replicas`);
  await copies.begin(place, generation);
  await release(context, place.id);
  await seed(context, place, (await copies.directories.clones.createEmpty(place)).clone);
  return { ...place, stage: 'replica', generation, users: [] };
}

/** The capture of the sealed copy is what the new primary has, so the replica starts as that and is sent nothing. */
async function convert(context: RoleContext, old: CopyRecord, id: string): Promise<CopyRecord> {
  const { copies, sources, wholeCopies } = context;
  const { directories } = copies;
  const dataAtMs = sources.of(old.id).captured?.instant.atMs ?? bootClockMs() - UNKNOWN_AGE_MS;
  await sources.close(old.id);
  await directories.remounting?.detach(old);
  const { image, clone } = await directories.clones.open(old);
  await copies.fileSystems.release(old, image);
  const [saved, stamp] = [await sources.logs.read(old.id), await stampOf(clone)];
  const sealed = saved?.stamp === stamp && saved?.sealedBy === old.move ? saved : undefined;
  const inodes = await directories.clones.inodesOf(old);
  const held = sealed ? { inode: inodes.clone, version: versionOf(sealed.log) } : { inode: inodes.image, version: '' };
  const { generation, bytes, move: capture = '' } = old;
  const scrub = { sinceMs: Date.now(), offset: 0, foundBytes: 0, damaged: [] };
  const whole = { ...held, id, generation, bytes: imageBytes(old), volumeBytes: bytes, capture, dataAtMs, scrub };
  await wholeCopies.commit(new Map([[old.id, whole]]));
  return { ...old, stage: 'replica', users: [], move: undefined, closedMove: old.move };
}

/** The record of a replica, once it has files of the right size. No copy is overwritten unless it is a replica's. */
export async function keepReplica(
  context: RoleContext,
  volume: PersistentVolume,
  copy: VolumeCopy,
): Promise<CopyRecord> {
  const { copies } = context;
  const place = placeOfVolume(volume, copy.allocation);
  const generation = volume.spec?.dataGeneration ?? 0;
  let old = await findRecord(context, place);
  if (old?.stage === 'wiping') old = await copies.wipe(old);
  let record: CopyRecord;
  if (!old || old.stage === 'wiped' || old.stage === 'making') record = await make(context, place, generation);
  else if (isClaimed(context, old)) awaitSettingAside();
  else if (isMovedFrom(context, old, generation)) record = await convert(context, old, copy.id);
  else if (old.stage === 'replica' && old.generation <= generation) record = old;
  else refuse(`this node has a copy of generation ${old.generation}, which it will not overwrite`);
  if (record === old && old.replica === copy.id && old.generation === generation && old.bytes >= place.bytes)
    return old;
  // The files of an earlier replica are only a start for this one.
  if (record === old && old.replica !== copy.id) await release(context, place.id);
  record = await copies.records.save({ ...record, replica: copy.id, generation });
  await context.sources.logs.remove(place.id);
  if (record.bytes >= place.bytes) return record;
  const grown = { ...record, bytes: place.bytes };
  await copies.directories.clones.grow(grown);
  return copies.records.save(grown);
}

/** Wipes a Discarded copy. Whatever else this node has of the volume is kept. */
export async function discard(context: RoleContext, volume: PersistentVolume, copy: VolumeCopy): Promise<void> {
  const { copies } = context;
  const place = placeOfVolume(volume, copy.allocation);
  const record = await findRecord(context, place);
  if (!record && place.type === 'Directory') {
    // There is no image, but its clone may be left.
    await copies.directories.wipe(place);
    await release(context, place.id);
  }
  if (!record || record.stage === 'wiped') return;
  const isUnfinished = record.stage === 'making' || record.stage === 'wiping';
  const isThatReplica = record.replica === copy.id || isMovedFrom(context, record, volume.spec?.dataGeneration ?? 0);
  if (!isUnfinished && (!isThatReplica || isClaimed(context, record))) return;
  await context.sources.close(record.id);
  await copies.wipe(record);
  await release(context, record.id);
}

/** Makes a whole replica the primary copy. Its clone and log let other replicas go on from it. */
export async function promote(context: RoleContext, record: CopyRecord, generation: number): Promise<CopyRecord> {
  const names = { volume: record.id, id: record.replica ?? '' };
  const files = new ReplicaFiles(context.copies.directories.clones, context.wholeCopies, names);
  await files.settle(record);
  const { whole } = files;
  if (!whole) notFound('the replica here is not whole');
  if (record.generation > generation || whole.generation >= generation)
    notFound(`the replica here is of generation ${record.generation}, and cannot become generation ${generation}`);
  try {
    await files.levelClone(record);
    const stamp = await stampOf((await context.copies.directories.clones.open(record)).clone);
    await context.sources.logs.save(record.id, { log: startLog(whole.version), stamp });
  } catch (err) {
    context.log.warn({ err, volume: record.id }, 'change log not begun, so the other replicas are compared');
  }
  const primary = { ...record, stage: 'ready', generation, bytes: whole.volumeBytes, replica: undefined } as const;
  await context.copies.directories.replicaMarks.remove(record);
  await context.copies.records.save(primary);
  // Without a record that names the replica, what is left after a failure here is never read.
  await context.wholeCopies.commit(new Map([[record.id, undefined]])).catch(() => {});
  return primary;
}

/** Resolves once replication has none of a copy's files open, and keeps nothing about them. */
export async function release({ sources, wholeCopies }: RoleContext, id: string): Promise<void> {
  await sources.close(id);
  await sources.logs.remove(id);
  if (wholeCopies.get(id)) await wholeCopies.commit(new Map([[id, undefined]]));
}

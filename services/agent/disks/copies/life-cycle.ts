// What reconciling a volume and reconciling a snapshot have in common.
import { create } from '@bufbuild/protobuf';
import { type DataState, DataStateSchema } from '../../../../gen/berth/v1/volume_pb.ts';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import type { DiskContext } from '../context.ts';
import { startsWithZeros } from '../drivers/block.ts';
import type { AttachedCopy } from '../drivers/driver.ts';
import { notFound } from '../tools/disk-tools.ts';
import type { CopyPlace, CopyRecord } from './records.ts';

export function ready(attached: AttachedCopy, bytes: number, message = ''): DataState {
  return create(DataStateSchema, { ...attached, state: 'Ready', bytes: BigInt(bytes), message });
}

/** The volume that now has this device, if any. A restored store may list a volume whose disk has since been reused. */
function successorOf({ copies }: DiskContext, { type, pool }: CopyPlace): CopyRecord | undefined {
  if (type !== 'Device') return undefined;
  return copies.records.all().find((each) => each.pool === pool && each.stage !== 'wiped');
}

/** Recreates the record of a copy when the agent's folder was lost. The data must be found under its own uid. */
export async function adopt(context: DiskContext, place: CopyPlace, generation: number): Promise<CopyRecord> {
  const { copies } = context;
  const successor = successorOf(context, place);
  if (successor) notFound(`${place.pool} now holds another volume, ${successor.id}`);
  const mark = place.type === 'Directory' && (await copies.directories.replicaMarks.read(place));
  // A replica is promoted only to a later generation than it has followed.
  if (mark && mark.generation >= generation) notFound(`the copy here is a replica of generation ${mark.generation}`);
  if (mark) await copies.directories.replicaMarks.remove(place);
  const { path } = await copies.attach(place);
  // A raw disk carries no uid, so all that can be told is whether it has been wiped.
  if (place.type === 'Device' && place.block && (await startsWithZeros(path))) notFound(`${place.pool} is blank`);
  return copies.records.save({ ...place, stage: 'ready', generation, users: [] });
}

export async function destroy(context: DiskContext, place: CopyPlace, wasMade: boolean): Promise<DataState> {
  const { copies } = context;
  if (context.usersOf(place.id).length > 0) refuse('a pod is still using it');
  // If the volume was never made and has no record, whatever is on the disk is someone else's.
  const mayBeHere = wasMade && !successorOf(context, place);
  const lost: CopyRecord | undefined = mayBeHere ? { ...place, stage: 'ready', generation: 0, users: [] } : undefined;
  const record = copies.records.get(place.id) ?? lost;
  if (record) await copies.wipe(record);
  return create(DataStateSchema, { state: 'Wiped' });
}

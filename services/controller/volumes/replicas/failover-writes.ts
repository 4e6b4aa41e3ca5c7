// The transactions and events of a failover's steps.

import { randomUUID } from 'node:crypto';
import { create } from '@bufbuild/protobuf';
import { type FailoverFence, FailoverFenceSchema, FailoverSchema } from '../../../../gen/berth/v1/volume_pb.ts';
import { formatDuration } from '../../../../libs/basics/text/duration.ts';
import { removePod } from '../../../../libs/model/pods/pod-operations.ts';
import type { PodRecord } from '../../../../libs/model/pods/pod-record.ts';
import { metaOf, timestamp } from '../../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../../libs/model/resources/object-operations.ts';
import { divergedVolumeOf, promoted, withFence } from '../../../../libs/model/volumes/failover.ts';
import { TRANSACTION_MAX_WRITES, type Transaction } from '../../../../libs/transport/store/operations.ts';
import { podsUsing } from '../moves/move-group.ts';
import type { StorageView } from '../storage-plan.ts';
import type { Candidate } from './candidates.ts';
import type { Member, ReplicaGroup, VolumeEvent } from './replica-group.ts';

const WRITES_PER_POD = 3;

export interface GroupChange {
  readonly transactions: readonly Transaction[];
  /** Recorded once the transactions have been committed. */
  readonly events?: readonly VolumeEvent[];
}

export function newFence(fields: Pick<FailoverFence, 'node' | 'requested' | 'term'>): FailoverFence {
  return create(FailoverFenceSchema, { ...fields, id: randomUUID(), time: timestamp() });
}

export function raising(fence: FailoverFence, { members, ageMs }: Candidate, cause: string): GroupChange {
  const message = `${cause}, so the replica on ${fence.node}, which is ${formatDuration(ageMs)} old, is to take over`;
  return {
    transactions: [members.map(({ volume }) => putObject(withFence(volume, fence)))],
    events: members.map(({ volume }) => ({ volume, type: 'Warning', reason: 'FailoverStarted', message })),
  };
}

export function lifting(members: readonly Member[], message: string): GroupChange {
  return {
    transactions: [members.map(({ volume }) => putObject(withFence(volume, undefined)))],
    events: members.map(({ volume }) => ({ volume, type: 'Warning', reason: 'FailoverCancelled', message })),
  };
}

/** One transaction, with as many of the old node's pods as it can hold. `strandedPods` finds the rest. */
export function promoting(from: string, { node: to, members, ageMs }: Candidate, view: StorageView): GroupChange {
  const times = { time: timestamp(), dataTime: timestamp(Date.now() - ageMs) };
  const pairs = members.map(({ volume }) => ({ volume, diverged: divergedVolumeOf(volume) }));
  const writes = pairs.flatMap(({ volume, diverged }) => {
    const failover = create(FailoverSchema, { from, to, ...times, divergedVolume: metaOf(diverged).name });
    // It is stored already if the old node reported it after a restore.
    const added = view.storageIndex.volumes.has(failover.divergedVolume) ? [] : [diverged];
    return [promoted(volume, failover), ...added].map(putObject);
  });
  const pods = podsUsing(
    members.map(({ volume }) => volume),
    view,
  ).filter(({ node }) => node === from);
  const fitting = pods.slice(0, Math.floor((TRANSACTION_MAX_WRITES - writes.length) / WRITES_PER_POD));
  const outcome = `failed over from ${from} to ${to}, whose copy was ${formatDuration(ageMs)} old (${times.dataTime})`;
  const events = pairs.map(({ volume, diverged }): VolumeEvent => {
    const message = `${outcome}; what ${from} had is kept as the volume ${metaOf(diverged).name}`;
    return { volume, type: 'Warning', reason: 'FailedOver', message };
  });
  return { transactions: [[...writes, ...fitting.flatMap(removePod)]], events };
}

/** The pods that are still bound to the node that a member failed over from. The fence has stopped them. */
export function strandedPods({ node, members }: ReplicaGroup, view: StorageView): PodRecord[] {
  const stranded = members.flatMap(({ volume }) => {
    const from = volume.status?.lastFailover?.from;
    return from && from !== node ? podsUsing([volume], view).filter((pod) => pod.node === from) : [];
  });
  return [...new Set(stranded)];
}

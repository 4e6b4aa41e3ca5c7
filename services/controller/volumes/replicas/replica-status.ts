// A volume's `status.replicas` and `status.replicationMessage`, and the events that go with their changes.

import { create } from '@bufbuild/protobuf';
import { type PersistentVolume, type ReplicaStatus, ReplicaStatusSchema } from '../../../../gen/berth/v1/volume_pb.ts';
import { formatDuration } from '../../../../libs/basics/text/duration.ts';
import { timestamp } from '../../../../libs/model/resources/metadata.ts';
import { describeBytes } from '../../../../libs/model/resources/quantity.ts';
import type { ControllerEvent } from '../../context.ts';
import type { Member, Replica, VolumeEvent } from './replica-group.ts';

function eventFor({ node, state, message, ageMs }: Replica, before: string | undefined): ControllerEvent | undefined {
  const [subject, cause] = [`the replica on ${node}`, message && `: ${message}`];
  if (state === before || state === 'Building') return undefined;
  if (state === 'Current') {
    const isNew = before === undefined || before === 'Building';
    const reason = isNew ? 'ReplicaBuilt' : 'ReplicaCaughtUp';
    return { type: 'Normal', reason, message: `${subject} ${isNew ? 'is whole' : 'has caught up'}` };
  }
  const finding = { Late: `is ${formatDuration(ageMs ?? 0)} old`, Failed: 'has failed', Unknown: 'is unknown' }[state];
  return { type: 'Warning', reason: `Replica${state}`, message: `${subject} ${finding}${cause}` };
}

function statusOf(replica: Replica, stored: ReplicaStatus | undefined, epochMs: number): ReplicaStatus {
  const { node, state, message, ageMs, isAwaited } = replica;
  const time = ageMs === undefined ? '' : timestamp(epochMs - ageMs);
  // A message may carry figures that change with each report, so only its coming and going is written.
  const isSame = stored?.state === state && !stored.message === !message && !stored.time === !time;
  return stored && (isSame || isAwaited) ? stored : create(ReplicaStatusSchema, { node, state, message, time });
}

/** Gives back the member's own volume if its status needs no write. */
export function planStatus(
  { volume, replicas }: Member,
  message: string,
  epochMs: number,
): { next: PersistentVolume; events: VolumeEvent[] } {
  const { status } = volume;
  const events: ControllerEvent[] = [];
  const statuses = replicas.map((replica) => {
    const stored = status?.replicas.find(({ node }) => node === replica.node);
    const next = statusOf(replica, stored, epochMs);
    const event = next === stored ? undefined : eventFor(replica, stored?.state);
    if (event) events.push(event);
    return next;
  });
  const isSame =
    statuses.length === status?.replicas.length && statuses.every((each) => status.replicas.includes(each));
  if (!status || (isSame && message === status.replicationMessage)) return { next: volume, events: [] };
  if (message !== '' && message !== status.replicationMessage) {
    events.push({ type: 'Warning', reason: 'ReplicationBlocked', message });
  }
  const next = { ...volume, status: { ...status, replicas: statuses, replicationMessage: message } };
  return { next, events: events.map((event) => ({ ...event, volume })) };
}

/** An event for each scrub that repaired something and is not in `seen`, which has scrubs' times by replica id. */
export function scrubEvents({ volume, replicas }: Member, seen: ReadonlyMap<string, number>): VolumeEvent[] {
  return replicas.flatMap(({ id, node, report }) => {
    if (!report?.repairedBytes || seen.get(id) === report.scrubbedAtMs) return [];
    const found = `a scrub found ${describeBytes(report.repairedBytes)} of the replica on ${node} to differ`;
    return {
      volume,
      type: 'Warning',
      reason: 'ReplicaRepaired',
      message: `${found}, and repaired it; check that disk`,
    };
  });
}

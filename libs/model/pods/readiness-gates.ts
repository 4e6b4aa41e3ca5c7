// A pod's conditions have two writers: its node, and clients of UpdateStatus. Nodes know nothing of readiness gates, so
// Ready is worked out wherever a status is stored.

import { create } from '@bufbuild/protobuf';
import { type Condition, ConditionSchema } from '../../../gen/berth/v1/meta_pb.ts';
import type { PodStatus } from '../../../gen/berth/v1/pod_pb.ts';
import { findCondition, timestamp } from '../resources/metadata.ts';
import { NODE_LOST, NODE_UNREACHABLE } from './pod-marks.ts';
import type { PodRecord } from './pod-record.ts';

const GATES_NOT_READY = 'ReadinessGatesNotReady';

export const BERTH_CONDITIONS: ReadonlySet<string> = new Set([
  'PodScheduled',
  'Initialized',
  'ContainersReady',
  'Ready',
  'PodResizeInProgress',
]);

type StoredState = Pick<PodRecord, 'spec' | 'status'>;

function combine(fromBerth: PodStatus | undefined, fromClients: PodStatus | undefined): Condition[] {
  return [
    ...(fromBerth?.conditions ?? []).filter(({ type }) => BERTH_CONDITIONS.has(type)),
    ...(fromClients?.conditions ?? []).filter(({ type }) => !BERTH_CONDITIONS.has(type)),
  ];
}

function gatedReady({ spec }: StoredState, { conditions, reason }: PodStatus, ready: Condition): Condition {
  if (ready.status !== 'True' && ready.reason !== GATES_NOT_READY) return ready;
  const awaited = spec.readinessGates
    .map(({ conditionType }) => conditionType)
    .filter((type) => findCondition(conditions, type)?.status !== 'True');
  if (awaited.length > 0) {
    const message = `waiting for ${awaited.join(', ')} to be True`;
    return create(ConditionSchema, { type: 'Ready', status: 'False', reason: GATES_NOT_READY, message });
  }
  // What a silent node last said of the containers may no longer hold.
  if (reason === NODE_UNREACHABLE || reason === NODE_LOST) return ready;
  return { ...ready, status: 'True', reason: '', message: '' };
}

/** The pod's next status, in which it is ready only if its containers are and each gate's condition is True. */
export function withGatesApplied(pod: StoredState, status: PodStatus, now?: string): PodStatus {
  const given = pod.spec.readinessGates.length > 0 ? findCondition(status.conditions, 'Ready') : undefined;
  if (given === undefined) return status;
  const ready = gatedReady(pod, status, given);
  const before = findCondition(pod.status?.conditions, 'Ready');
  // minReadySeconds counts from this time, so it must not be the node's, which ignores the gates.
  const lastTransitionTime = before?.status === ready.status ? before.lastTransitionTime : (now ?? timestamp());
  const conditions = status.conditions.map((each) => (each === given ? { ...ready, lastTransitionTime } : each));
  return { ...status, conditions };
}

/** What a node's report makes of the status. It neither drops nor writes clients' conditions. */
export function afterReport(pod: StoredState, reported: PodStatus, now?: string): PodStatus {
  return withGatesApplied(pod, { ...reported, conditions: combine(reported, pod.status) }, now);
}

/** What a client's write makes of it. One that opens a gate may send that condition alone, or stale copies of the rest. */
export function afterClientWrite(pod: StoredState, written: PodStatus, now?: string): PodStatus {
  if (pod.spec.readinessGates.length === 0) return written;
  return withGatesApplied(pod, { ...written, conditions: combine(pod.status, written) }, now);
}

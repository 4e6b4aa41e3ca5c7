// The reasons and annotations that controllers put on pods, and the questions that they answer.
import type { StoredPod } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { findCondition, own } from '../resources/metadata.ts';
import { usesDisks } from '../volumes/claims.ts';
import { isFinal, isTerminating, type PodRecord } from './pod-record.ts';

/** The pod's node has gone silent. It is the Ready condition's reason if the pod was ready, and otherwise the status's. */
export const NODE_UNREACHABLE = 'NodeUnreachable';
/** The reason in the status of a pod whose node has been silent for long enough to replace it. */
export const NODE_LOST = 'NodeLost';
/** On a Deployment's pod that a drain will stop once its replacement is ready. */
export const DRAINING_ANNOTATION = 'berth/draining';
/** On a pod being rescheduled: for this many seconds, its replacement may run only on the same node. */
export const RETAIN_NODE_ANNOTATION = 'berth/retain-node-seconds';

/** On a pod that is to be stopped and kept, since its Job has failed. The value is the Job's reason. */
export const STOPPED_FOR_ANNOTATION = 'berth/stopped-for';

export function isLost(pod: PodRecord): boolean {
  return pod.status?.reason === NODE_LOST && !isFinal(pod.status);
}

export function isDraining(pod: PodRecord): boolean {
  return own(pod.metadata.annotations, DRAINING_ANNOTATION) !== undefined && !isTerminating(pod);
}

/** Why the scheduler has found no node for the pod, once it has tried. */
export function whyUnplaced(pod: PodRecord): string | undefined {
  const scheduled = pod.node === '' ? findCondition(pod.status?.conditions, 'PodScheduled') : undefined;
  return scheduled?.status === 'False' ? scheduled.message : undefined;
}

/** Whether two copies of the pod could corrupt data, so that only a confirmed exit lets it be replaced. */
export function isStateful(pod: PodRecord): boolean {
  return isOfStatefulSet(pod) || usesDisks(pod.spec);
}

export function isOfStatefulSet(pod: PodRecord): boolean {
  return pod.metadata.ownerReferences.some((owner) => owner.controller && owner.kind === 'StatefulSet');
}

/** On an ended pod that its Job's status has counted, and that can therefore be removed. */
export const COUNTED_ANNOTATION = 'berth/counted';

export function isCounted(pod: PodRecord): boolean {
  return own(pod.metadata.annotations, COUNTED_ANNOTATION) !== undefined;
}

/** The pod's own record with an annotation set, or without it when `value` is undefined. */
export function withAnnotation({ stored, metadata }: PodRecord, key: string, value: string | undefined): StoredPod {
  const { [key]: _replaced, ...others } = metadata.annotations;
  return {
    ...stored,
    metadata: { ...metadata, annotations: value === undefined ? others : { ...others, [key]: value } },
  };
}

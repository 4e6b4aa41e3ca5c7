import { isMirror, isReady, isTerminating, type PodRecord } from '../../model/pods/pod-record.ts';
import { appOf, type PlacementPod, type Priorities } from './pod.ts';

/** When the pod stops being held to its required node, in ms since the epoch. Infinity if it never does. */
export function pinExpiryMs({ stored }: PodRecord): number {
  return stored.requiredUntil === '' ? Number.POSITIVE_INFINITY : Date.parse(stored.requiredUntil);
}

export function toPlacementPod(record: PodRecord, priorities: Priorities, nowMs: number): PlacementPod {
  const { key, metadata, labels, spec, stored } = record;
  const { priority, mayPreempt } = priorities(spec);
  return {
    key,
    uid: metadata.uid,
    namespace: metadata.namespace,
    app: appOf(metadata, labels),
    labels,
    spec,
    priority,
    mayPreempt,
    requiredNode: spec.nodeName || (nowMs < pinExpiryMs(record) ? stored.requiredNode : ''),
    replaces: stored.replaces,
    ready: isReady(record.status),
    terminating: isTerminating(record),
    mirror: isMirror(record),
    volumeAffinity: record.template?.stored.volumeAffinity,
  };
}

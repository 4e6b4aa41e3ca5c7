import type { StatefulSet } from '../../../gen/berth/v1/workload_pb.ts';
import { isReady, isTerminating, type PodRecord } from '../../../libs/pods/pod-record.ts';
import { findCondition, metaOf } from '../../../libs/resources/metadata.ts';

export interface Verdict {
  readonly status: 'True' | 'False';
  readonly reason: string;
  readonly message?: string;
}

export const notYet = (reason: string, message = ''): Verdict => ({ status: 'False', reason, message });

/** Ready means that the server which answers is the one that the spec now describes. */
export function readinessOf(set: StatefulSet | undefined, pod: PodRecord | undefined): Verdict {
  const { observedGeneration, updatedReplicas } = set?.status ?? {};
  const current = set && observedGeneration === metaOf(set).generation && updatedReplicas === 1;
  if (!current || pod === undefined || isTerminating(pod)) return notYet('Starting');
  if (isReady(pod.status)) return { status: 'True', reason: 'Ready' };
  if (pod.node === '') return notYet('Pending', findCondition(pod.status?.conditions, 'PodScheduled')?.message);
  const { waiting } = pod.status?.containerStatuses[0]?.state ?? {};
  const message = waiting?.message || pod.status?.message;
  return message ? notYet(waiting?.reason || 'Failed', message) : notYet('Starting');
}

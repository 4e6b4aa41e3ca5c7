import type { PersistentVolumeClaim } from '../../../../gen/berth/v1/volume_pb.ts';
import type { StatefulSet } from '../../../../gen/berth/v1/workload_pb.ts';
import { podHealth } from '../../../../libs/model/health/pod-health.ts';
import { claimHealth } from '../../../../libs/model/health/storage-health.ts';
import { isReady, isTerminating, type PodRecord, wholePod } from '../../../../libs/model/pods/pod-record.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';

export interface AddonCondition {
  readonly status: 'True' | 'False' | 'Unknown';
  readonly reason: string;
  readonly message?: string;
}

export const falseCondition = (reason: string, message = ''): AddonCondition => ({ status: 'False', reason, message });

/** An add-on's Ready condition. It is true when a pod of the present spec answers and its volume has not failed. */
export function readinessOf(
  set: StatefulSet | undefined,
  pod: PodRecord | undefined,
  claim: PersistentVolumeClaim | undefined,
): AddonCondition {
  const data = claim && claimHealth(claim);
  if (data?.state === 'failed')
    return falseCondition(`Volume${data.word}`, `claim ${claim?.metadata?.name}: ${data.why}`);
  if (set === undefined || pod === undefined) return falseCondition('Starting');
  const { state, word, why } = podHealth(wholePod(pod), Date.now());
  if (state === 'unknown') return { status: 'Unknown', reason: word, message: why };
  const isCurrent = set.status?.observedGeneration === metaOf(set).generation && set.status.updatedReplicas === 1;
  // The faults of an outdated pod say nothing about the new spec.
  if (state !== 'healthy' && (isCurrent || isTerminating(pod)))
    return falseCondition(word === 'Running' ? 'NotReady' : word, why);
  if (!isCurrent || !isReady(pod.status) || isTerminating(pod)) return falseCondition('Starting');
  if (data?.state !== 'degraded') return { status: 'True', reason: 'Ready' };
  return { status: 'True', reason: 'Degraded', message: `claim ${claim?.metadata?.name}: ${data.why}` };
}

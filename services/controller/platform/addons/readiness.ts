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

/** Ready means that the server which answers is the one that the spec now describes, and that its data is sound. */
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
  // The faults of a pod that is about to be replaced are not the new spec's.
  if (state !== 'healthy' && (isCurrent || isTerminating(pod)))
    return falseCondition(word === 'Running' ? 'NotReady' : word, why);
  return isCurrent && isReady(pod.status) && !isTerminating(pod)
    ? { status: 'True', reason: 'Ready' }
    : falseCondition('Starting');
}

import type { Condition } from '../../../gen/berth/v1/meta_pb.ts';
import type { Operation } from '../../../gen/berth/v1/operation_pb.ts';
import type { Pod } from '../../../gen/berth/v1/pod_pb.ts';
import type { Job } from '../../../gen/berth/v1/workload_pb.ts';
import { isFinished, statusOf } from '../../transport/commands/phases.ts';
import { displayPodStatus, isPodReady, whyPodWaits } from '../pods/pod-state.ts';
import { type AnyObject, type Kind, kindOf, kinds } from '../resources/kinds.ts';
import { findCondition, metaOf } from '../resources/metadata.ts';
import { REVERTED_REASON } from './revert.ts';
import { isRollingWorkload, type RollingWorkload, replicasOf, rollingKinds } from './workload.ts';

/** The reason on the Progressing condition of an update whose bounds let it neither start nor stop a pod. */
export const BLOCKED_REASON = 'Blocked';

export interface RolloutProgress {
  /** "paused" will not move until someone acts, and is no failure. */
  readonly state: 'moving' | 'done' | 'paused' | 'failed';
  readonly message: string;
}

export function canWaitFor(kind: Kind): boolean {
  return [...rollingKinds, kinds.Job, kinds.Pod, kinds.Operation].includes(kind);
}

export function desiredReplicas(workload: RollingWorkload): number {
  if (workload.$typeName === 'berth.v1.DaemonSet') return workload.status?.desiredReplicas ?? 0;
  return replicasOf(workload);
}

/** How many pods the controller will update without the operator's help. */
function dueForUpdate(workload: RollingWorkload): number {
  const strategy = workload.$typeName === 'berth.v1.Deployment' ? undefined : workload.spec?.updateStrategy;
  return strategy?.type === 'OnDelete' ? 0 : desiredReplicas(workload) - (strategy?.rollingUpdate?.partition ?? 0);
}

function failure({ message, reason }: Condition): RolloutProgress {
  return { state: 'failed', message: message || reason };
}

function workloadProgress(workload: RollingWorkload, askedGeneration: number | undefined): RolloutProgress {
  const { status } = workload;
  if (status === undefined || status.observedGeneration < metaOf(workload).generation) {
    return { state: 'moving', message: '' };
  }
  const progressing = findCondition(status.conditions, 'Progressing');
  // A revert reports that the previous generation failed. It is no failure for a caller who applied the present one.
  const excused = progressing?.reason === REVERTED_REASON && askedGeneration === metaOf(workload).generation;
  if (progressing?.status === 'False' && !excused) return failure(progressing);
  const { replicas, updatedReplicas: updated, availableReplicas: available } = status;
  const desired = desiredReplicas(workload);
  const counts = `${updated} of ${desired} updated, ${available} available`;
  if (replicas === desired && available === desired && updated >= dueForUpdate(workload)) {
    return {
      state: 'done',
      message: updated === desired ? `ready, ${available} of ${desired} available` : `ready, ${counts}`,
    };
  }
  if (workload.$typeName === 'berth.v1.Deployment' && workload.spec?.paused) {
    return { state: 'paused', message: `paused with ${counts}; "berth rollout resume" continues` };
  }
  const leftover = replicas - Math.min(updated, desired);
  return { state: 'moving', message: leftover > 0 ? `${counts}, ${leftover} to stop` : counts };
}

function jobProgress({ spec, status }: Job): RolloutProgress {
  const failed = findCondition(status?.conditions, 'Failed');
  if (failed?.status === 'True') return failure(failed);
  if (findCondition(status?.conditions, 'Complete')?.status === 'True') return { state: 'done', message: 'complete' };
  if (spec?.suspend) return { state: 'paused', message: 'suspended' };
  const counts = `${status?.succeeded ?? 0} of ${spec?.completions ?? 1} complete, ${status?.active ?? 0} active`;
  return { state: 'moving', message: status?.failed ? `${counts}, ${status.failed} failed` : counts };
}

function podProgress(pod: Pod): RolloutProgress {
  const phase = pod.status?.phase;
  if (phase === 'Succeeded') return { state: 'done', message: 'complete' };
  if (phase !== 'Failed' && isPodReady(pod)) return { state: 'done', message: 'ready' };
  return { state: phase === 'Failed' ? 'failed' : 'moving', message: whyPodWaits(pod) || displayPodStatus(pod) };
}

function operationProgress(operation: Operation): RolloutProgress {
  const { phase, message, steps } = statusOf(operation);
  if (phase === 'Succeeded') return { state: 'done', message: 'succeeded' };
  if (isFinished(operation)) return { state: 'failed', message };
  const step = steps.find((each) => each.phase === 'Running');
  if (step === undefined) return { state: 'moving', message };
  return { state: 'moving', message: `step ${step.name}: ${step.succeeded} of ${step.nodes} succeeded` };
}

/** `askedGeneration` is the generation that the caller's own apply produced, if there was one. */
export function progressOf(object: AnyObject, askedGeneration?: number): RolloutProgress {
  if (isRollingWorkload(object)) return workloadProgress(object, askedGeneration);
  if (kindOf(object) === kinds.Job) return jobProgress(object as Job);
  if (kindOf(object) === kinds.Operation) return operationProgress(object as Operation);
  return kindOf(object) === kinds.Pod ? podProgress(object as Pod) : { state: 'done', message: 'ready' };
}

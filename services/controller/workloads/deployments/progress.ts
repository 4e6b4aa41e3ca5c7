// A Deployment's conditions and progress deadline, and the automatic revert when that deadline passes.

import type { Deployment, WorkloadStatus } from '../../../../gen/berth/v1/workload_pb.ts';
import { whyUnplaced } from '../../../../libs/model/pods/pod-marks.ts';
import type { PodRecord, TemplateRecord } from '../../../../libs/model/pods/pod-record.ts';
import { containerStatusesOf } from '../../../../libs/model/pods/pod-state.ts';
import { findCondition, metaOf, withCondition, withNextGeneration } from '../../../../libs/model/resources/metadata.ts';
import type { DeploymentGoal } from '../../../../libs/model/workloads/deployment-plan.ts';
import { countOf } from '../../../../libs/model/workloads/replica.ts';
import { REVERTED_REASON, withRevision } from '../../../../libs/model/workloads/revert.ts';
import { BLOCKED_REASON } from '../../../../libs/model/workloads/rollout-progress.ts';
import { changeCauseOf, specTemplateOf } from '../../../../libs/model/workloads/template.ts';
import type { ReconcileResult } from '../../reconcile/reconciler.ts';
import { countedStatus, isRolledOut, type PodReplica, type RolloutState } from '../pods/rollout-reconciler.ts';
import { PAUSED_REASON, type RolloutPace } from './rounds.ts';

const DEFAULT_DEADLINE_SECONDS = 600;
const COMPLETE_REASON = 'NewReplicaSetAvailable';
const UPDATING_REASON = 'ReplicaSetUpdated';
const DEADLINE_REASON = 'ProgressDeadlineExceeded';

type Progressing = Omit<Parameters<typeof withCondition>[1], 'type'>;

interface RolloutIntent {
  readonly goal: DeploymentGoal;
  readonly pace: RolloutPace;
  /** Pods are being started or stopped in this same reconcile. */
  readonly moving: boolean;
}

/** Why the update can neither start nor stop a pod, if that is so. */
function whyBlocked({ replicas }: RolloutState<Deployment>, { goal, moving }: RolloutIntent): string | undefined {
  const old = replicas.filter((pod) => pod.revision !== goal.revision);
  if (moving || goal.recreate || old.length === 0 || old.some((pod) => pod.stopping)) return undefined;
  if (goal.maxSurge + goal.maxUnavailable === 0) {
    return `maxSurge and maxUnavailable both come to 0 of ${goal.desired} replicas; raise one of them`;
  }
  const waiting = replicas.filter((pod) => pod.revision === goal.revision && !pod.available && !pod.stopping);
  const reasons = waiting.map(({ record }) => whyUnplaced(record));
  if (waiting.length === 0 || reasons.includes(undefined)) return undefined;
  const bound = `maxUnavailable (${goal.maxUnavailable}) lets no old pod stop first`;
  return `no node can take a new pod (${reasons[0]}), and ${bound}; raise maxUnavailable, add a node or relax the rule`;
}

/** The cause that the pod's status gives. Empty for a pod that runs and only fails its readiness probe. */
export function whyNotReady(pod: PodRecord): string {
  const waiting = containerStatusesOf(pod.status).find(({ state }) => state?.waiting)?.state?.waiting;
  return whyUnplaced(pod) || pod.status?.message || [waiting?.reason, waiting?.message].filter(Boolean).join(': ');
}

function describeStuckPod({ name, record }: PodReplica): string {
  const cause = whyNotReady(record);
  return whyUnplaced(record)
    ? `pod ${name} cannot be placed: ${cause}`
    : `pod ${name} is not ready${cause && ` (${cause})`}`;
}

function causeOfStall({ replicas, revision }: RolloutState<Deployment>): string {
  const stuck = replicas.find((pod) => pod.revision === revision && !pod.ready && !pod.stopping);
  if (stuck) return describeStuckPod(stuck);
  const stopping = replicas.find((pod) => pod.stopping);
  return stopping ? `pod ${stopping.name} has not exited` : 'new pods have not been ready for minReadySeconds';
}

/**
 * The time since the rollout last made progress. Only a new high in available pods or a new low in old pods counts, so
 * a pod that keeps turning ready and back does not hold off the deadline.
 */
function stalledMs({ replicas, revision, memory, nowMs }: RolloutState<Deployment>, restart: boolean): number {
  const available = countOf(replicas, (pod) => pod.revision === revision && pod.available);
  const old = countOf(replicas, (pod) => pod.revision !== revision);
  const best = !restart && memory.progress?.revision === revision ? memory.progress : undefined;
  if (best && available <= best.available && old >= best.old) return nowMs - best.atMs;
  memory.progress = {
    revision,
    available: Math.max(available, best?.available ?? 0),
    old: Math.min(old, best?.old ?? old),
    atMs: nowMs,
  };
  return 0;
}

function withProgressing(status: WorkloadStatus, progressing: Progressing): WorkloadStatus {
  return { ...status, conditions: withCondition(status.conditions, { type: 'Progressing', ...progressing }) };
}

/** The controller's own change of the spec is observed as it is made, which tells it apart from a user's edit. */
function asNextGeneration(deployment: Deployment, status: WorkloadStatus): Deployment {
  const next = withNextGeneration(deployment);
  return { ...next, status: { ...status, observedGeneration: metaOf(next).generation } };
}

function revert(
  deployment: Deployment,
  status: WorkloadStatus,
  target: TemplateRecord,
  cause: string,
): ReconcileResult<Deployment> {
  const message = `${cause}; reverted to revision ${target.stored.revision}`;
  const earlier = { template: specTemplateOf(target.stored), changeCause: changeCauseOf(target.stored) };
  const failed = withProgressing(status, { status: 'False', reason: REVERTED_REASON, message });
  return {
    next: asNextGeneration(withRevision(deployment, earlier), failed),
    events: [{ type: 'Warning', reason: REVERTED_REASON, message }],
  };
}

function watchDeadline(
  rollout: RolloutState<Deployment>,
  status: WorkloadStatus,
  intent: RolloutIntent,
): ReconcileResult<Deployment> {
  const { workload, revision, templates } = rollout;
  const before = findCondition(status.conditions, 'Progressing')?.reason;
  const edited = workload.status?.observedGeneration !== status.observedGeneration;
  const underWay = before === UPDATING_REASON || before === BLOCKED_REASON || (before === DEADLINE_REASON && !edited);
  const deadlineSeconds = workload.spec?.progressDeadlineSeconds ?? DEFAULT_DEADLINE_SECONDS;
  const leftMs = deadlineSeconds * 1000 - stalledMs(rollout, !underWay);
  const blocker = whyBlocked(rollout, intent);
  if (leftMs > 0) {
    const reason = blocker ? BLOCKED_REASON : UPDATING_REASON;
    const message = blocker ? `the update cannot move: ${blocker}` : `rolling out template ${revision}`;
    return {
      next: { ...workload, status: withProgressing(status, { status: 'True', reason, message }) },
      events: blocker && before !== reason ? [{ type: 'Warning', reason, message }] : [],
      requeueAfterMs: leftMs,
    };
  }
  const message = `no progress for ${deadlineSeconds}s: ${blocker ?? causeOfStall(rollout)}`;
  const target = status.currentRevision === revision ? undefined : templates.get(status.currentRevision);
  if (target && workload.spec?.strategy?.autoRevert !== false) return revert(workload, status, target, message);
  return {
    next: { ...workload, status: withProgressing(status, { status: 'False', reason: DEADLINE_REASON, message }) },
    events: before === DEADLINE_REASON ? [] : [{ type: 'Warning', reason: DEADLINE_REASON, message }],
  };
}

/** The Deployment with its status brought up to date, and its spec too when it pauses or reverts by itself. */
export function assessProgress(rollout: RolloutState<Deployment>, intent: RolloutIntent): ReconcileResult<Deployment> {
  const { workload, replicas, revision } = rollout;
  const { goal, pace } = intent;
  const counted = countedStatus(rollout, goal.desired);
  const staying = replicas.filter((pod) => !pod.stopping && !pod.leaving);
  const complete = isRolledOut(staying, revision, goal.desired);
  const enough = counted.availableReplicas >= goal.desired - goal.maxUnavailable;
  const status: WorkloadStatus = {
    ...counted,
    currentRevision: complete ? revision : counted.currentRevision,
    updateLimit: complete ? undefined : pace.limit,
    conditions: withCondition(counted.conditions, {
      type: 'Available',
      status: enough ? 'True' : 'False',
      reason: enough ? 'MinimumReplicasAvailable' : 'MinimumReplicasUnavailable',
    }),
  };

  // A rollout that completed or was reverted stays so until the spec changes. Pods that fail later show in Available.
  const before = findCondition(status.conditions, 'Progressing')?.reason;
  const isDecided = before === COMPLETE_REASON || before === REVERTED_REASON;
  if (isDecided && workload.status?.observedGeneration === status.observedGeneration)
    return { next: { ...workload, status } };

  if (complete) {
    const message = `template ${revision} is rolled out`;
    return {
      next: { ...workload, status: withProgressing(status, { status: 'True', reason: COMPLETE_REASON, message }) },
      events: counted.currentRevision === revision ? [] : [{ type: 'Normal', reason: 'RolledOut', message }],
    };
  }
  if (!pace.paused || pace.limit === undefined) return watchDeadline(rollout, status, intent);

  const message = `paused at ${goal.updated} of ${goal.desired} pods`;
  const paused = withProgressing(status, { status: 'Unknown', reason: PAUSED_REASON, message });
  if (workload.spec === undefined || workload.spec.paused) return { next: { ...workload, status: paused } };
  return {
    next: asNextGeneration({ ...workload, spec: { ...workload.spec, paused: true } }, paused),
    events: [{ type: 'Normal', reason: PAUSED_REASON, message }],
  };
}

import { create } from '@bufbuild/protobuf';
import { type WorkloadStatus, WorkloadStatusSchema } from '../../../../gen/berth/v1/workload_pb.ts';
import { backoffMs } from '../../../../libs/basics/async/wait.ts';
import { isDraining, isLost, RETAIN_NODE_ANNOTATION } from '../../../../libs/model/pods/pod-marks.ts';
import { deletePod, removePod } from '../../../../libs/model/pods/pod-operations.ts';
import { isFinal, isReady, isTerminating, type PodRecord } from '../../../../libs/model/pods/pod-record.ts';
import { type Kind, kinds, type ObjectOf } from '../../../../libs/model/resources/kinds.ts';
import { findCondition, metaOf, own } from '../../../../libs/model/resources/metadata.ts';
import { countOf, type Replica } from '../../../../libs/model/workloads/replica.ts';
import { hashOfTemplate, templateHash } from '../../../../libs/model/workloads/template.ts';
import type { RollingWorkload } from '../../../../libs/model/workloads/workload.ts';
import type { TaskQueue } from '../../../../libs/transport/manager/task-queue.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import type { Transaction } from '../../../../libs/transport/store/operations.ts';
import type { ControllerContext } from '../../context.ts';
import { isSilent } from '../../nodes/node-status.ts';
import type { ReconcileResult } from '../../reconcile/reconciler.ts';
import { adoptResized, pruneHistory, recordRevision } from './revision-history.ts';
import { retainNodeFor, startWorkloadReconciler, type WorkloadState } from './workload-reconciler.ts';

const FAILURE_BACKOFF = { firstMs: 1_000, maxMs: 60_000 };
const FAILURES_FORGOTTEN_MS = 600_000;

export interface PodReplica extends Replica {
  readonly record: PodRecord;
}

export interface RolloutState<Owner extends RollingWorkload> extends WorkloadState<Owner> {
  /** The hash of the workload's template. */
  readonly revision: string;
  readonly replicas: readonly PodReplica[];
}

export function stopPods(replicas: readonly PodReplica[]): Transaction[] {
  return replicas.map(({ record }) => deletePod(record));
}

/** True if the pods number exactly `desired`, and all are available on the revision. */
export function isRolledOut(replicas: readonly Replica[], revision: string, desired: number): boolean {
  return replicas.length === desired && replicas.every((pod) => pod.revision === revision && pod.available);
}

/** The workload's status with its pods recounted. Its conditions and its current revision stay. */
export function countedStatus(
  { workload, replicas, revision }: RolloutState<RollingWorkload>,
  desired: number,
): WorkloadStatus {
  const live = replicas.filter(({ record }) => !isTerminating(record) && !isFinal(record.status));
  return {
    ...(workload.status ?? create(WorkloadStatusSchema)),
    observedGeneration: metaOf(workload).generation,
    desiredReplicas: desired,
    replicas: live.length,
    updatedReplicas: countOf(live, (pod) => pod.revision === revision),
    readyReplicas: countOf(live, (pod) => pod.ready),
    availableReplicas: countOf(live, (pod) => pod.available),
    updateRevision: revision,
  };
}

/** Zero or less once the pod has been ready for long enough. */
function untilAvailableMs(pod: PodRecord, { workload, memory, nowMs }: WorkloadState<RollingWorkload>): number {
  const minReadyMs = (workload.spec?.minReadySeconds ?? 0) * 1000;
  if (minReadyMs === 0) return 0;
  let readyAtMs = memory.readyAtMs.get(pod.metadata.uid);
  if (readyAtMs === undefined) {
    // The pod turned ready before this term, so there is only its node's clock to go by.
    const since = findCondition(pod.status?.conditions, 'Ready')?.lastTransitionTime ?? '';
    readyAtMs = nowMs - Math.max(0, Date.now() - Date.parse(since) || 0);
    memory.readyAtMs.set(pod.metadata.uid, readyAtMs);
  }
  return readyAtMs + minReadyMs - nowMs;
}

/** Removes ended pods, so that they are replaced. A back-off keeps a pod that fails at once from spinning. */
function clearEnded<Owner extends RollingWorkload>(state: WorkloadState<Owner>): ReconcileResult<Owner> {
  const { pods, memory, nowMs } = state;
  const ended = pods.filter((pod) => isFinal(pod.status));
  if (ended.length === 0) return {};
  const revision = templateHash(state.workload);
  const last = memory.failures;
  const count = last?.revision === revision && nowMs - last.atMs < FAILURES_FORGOTTEN_MS ? last.count : 0;
  const waitMs = last && count > 0 ? last.atMs + backoffMs(count, FAILURE_BACKOFF) - nowMs : 0;
  if (waitMs > 0) return { requeueAfterMs: waitMs };
  memory.failures = { revision, count: count + 1, atMs: nowMs };
  for (const pod of ended) retainNodeFor(pod, pod.spec.retainNodeSeconds, memory);
  const status = ended[0]?.status;
  const message = `replacing a pod: ${status?.message || status?.reason || status?.phase}`;
  return { transactions: ended.map(removePod), events: [{ type: 'Warning', reason: 'PodEnded', message }] };
}

/** What Deployments, StatefulSets and DaemonSets share: revision history, availability, and replacing ended pods. */
export function startRolloutReconciler<Of extends Kind>(
  term: Term,
  context: ControllerContext,
  kind: Of,
  reconcile: (rollout: RolloutState<ObjectOf<Of> & RollingWorkload>) => ReconcileResult<ObjectOf<Of>>,
): TaskQueue {
  const nodes = context.informer(kinds.Node).items;

  function replicaOf(record: PodRecord, waitMs: number): PodReplica {
    const { metadata, stored, node } = record;
    const ready = isReady(record.status) && !isTerminating(record);
    return {
      record,
      name: metadata.name,
      uid: metadata.uid,
      revision: hashOfTemplate(stored.template),
      node,
      ready,
      available: ready && waitMs <= 0,
      // A pod that will be replaced on its own node holds its slot until it has exited and freed its capacity there.
      stopping: isTerminating(record) && own(metadata.annotations, RETAIN_NODE_ANNOTATION) === undefined,
      unreachable: !ready && isSilent(nodes.get(node)),
      leaving: isLost(record) || isDraining(record),
      replaces: stored.replaces,
      createdAt: metadata.creationTimestamp,
    };
  }

  return startWorkloadReconciler(term, context, kind, (given) => {
    const state = given as WorkloadState<ObjectOf<Of> & RollingWorkload>;
    const recorded = recordRevision(state);
    // Resized pods can move only to a stored template, so it is stored first, before they could be replaced.
    if (recorded.length > 0 && state.pods.some((pod) => pod.stored.spec))
      return { transactions: [recorded], requeueAfterMs: 0 };
    const adopted = adoptResized(state);
    if (adopted.length > 0) return { transactions: adopted };
    const cleared = clearEnded(state);
    if (cleared.transactions) return cleared;

    let requeueAfterMs = cleared.requeueAfterMs ?? Infinity;
    const replicas = state.pods.map((pod) => {
      const waitMs = isReady(pod.status) ? untilAvailableMs(pod, state) : 0;
      if (waitMs > 0) requeueAfterMs = Math.min(requeueAfterMs, waitMs);
      return replicaOf(pod, waitMs);
    });
    const result = reconcile({ ...state, revision: templateHash(state.workload), replicas });
    return {
      ...result,
      transactions: [recorded, ...(result.transactions ?? []), ...pruneHistory(state, context.isTemplateUsed)],
      requeueAfterMs: Math.min(requeueAfterMs, result.requeueAfterMs ?? Infinity),
    };
  });
}

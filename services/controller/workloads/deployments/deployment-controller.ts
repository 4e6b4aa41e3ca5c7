import type { Deployment } from '../../../../gen/berth/v1/workload_pb.ts';
import { isLost } from '../../../../libs/model/pods/pod-marks.ts';
import { deletePod, removePod } from '../../../../libs/model/pods/pod-operations.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { timestamp } from '../../../../libs/model/resources/metadata.ts';
import { boundsOf } from '../../../../libs/model/workloads/bounds.ts';
import { type DeploymentGoal, planDeployment } from '../../../../libs/model/workloads/deployment-plan.ts';
import type { PodSlot } from '../../../../libs/model/workloads/new-pod.ts';
import { countOf } from '../../../../libs/model/workloads/replica.ts';
import { replicasOf } from '../../../../libs/model/workloads/workload.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import type { Transaction } from '../../../../libs/transport/store/operations.ts';
import type { ControllerContext } from '../../context.ts';
import type { ReconcileResult } from '../../reconcile/reconciler.ts';
import { type PodReplica, type RolloutState, startRolloutReconciler, stopPods } from '../pods/rollout-reconciler.ts';
import { assessProgress } from './progress.ts';
import { paceOf } from './rounds.ts';

function slotReplacing(pod: PodReplica | undefined): PodSlot {
  if (pod === undefined) return {};
  const retainMs = isLost(pod.record) ? pod.record.spec.retainNodeSeconds * 1000 : 0;
  const retained = retainMs > 0 && { requiredNode: pod.node, requiredUntil: timestamp(Date.now() + retainMs) };
  return { replaces: pod.uid, ...retained };
}

/**
 * A lost pod is kept until its replacement is ready, so that a node that returns in time loses nothing. A draining pod
 * is left for its drain to stop, which checks the disruption budgets, unless the Deployment has no need of it at all.
 */
function retireLeaving(
  replicas: readonly PodReplica[],
  desired: number,
): { writes: Transaction[]; unreplaced: PodReplica[] } {
  const leaving = replicas.filter((pod) => pod.leaving && !pod.stopping);
  if (leaving.length === 0) return { writes: [], unreplaced: [] };
  const staying = replicas.filter((pod) => !pod.leaving && !pod.stopping);
  const successors = new Map(staying.map((pod) => [pod.replaces, pod]));
  const hasEnough = countOf(staying, (pod) => pod.available) >= desired;
  const writes = leaving.map(({ record, uid }) => {
    const successor = successors.get(uid);
    if (isLost(record)) return hasEnough || successor?.ready ? removePod(record) : [];
    return hasEnough && successor === undefined ? deletePod(record) : [];
  });
  return { writes, unreplaced: leaving.filter(({ uid }) => !successors.has(uid)) };
}

function reconcile(rollout: RolloutState<Deployment>): ReconcileResult<Deployment> {
  const { workload, replicas, revision, templates } = rollout;
  const desired = replicasOf(workload);
  const recreate = workload.spec?.strategy?.type === 'Recreate';
  const bounds = recreate ? { maxSurge: 0, maxUnavailable: 0 } : boundsOf(workload, desired);
  const pace = paceOf(workload, replicas, bounds);
  const updated = Math.min(desired, pace.limit ?? desired);
  const goal: DeploymentGoal = { ...bounds, desired, revision, updated, recreate };

  const plan = planDeployment(replicas, goal);
  const { writes, unreplaced } = retireLeaving(replicas, desired);
  const slots = (length: number): PodSlot[] => Array.from({ length }, () => slotReplacing(unreplaced.pop()));
  const current = workload.status?.currentRevision ?? '';
  const previous = templates.has(current) ? current : replicas.find((pod) => pod.revision !== revision)?.revision;
  const transactions = [
    ...writes,
    ...stopPods(plan.stop),
    ...rollout.start(revision, slots(plan.startUpdated)),
    ...(previous ? rollout.start(previous, slots(plan.startPrevious)) : []),
  ];
  const moving = plan.startUpdated + plan.stop.length > 0;
  return { transactions, ...assessProgress(rollout, { goal, pace, moving }) };
}

/** A Deployment owns its pods directly. There is no ReplicaSet: each revision is one stored pod template. */
export function startDeploymentController(term: Term, context: ControllerContext): void {
  startRolloutReconciler(term, context, kinds.Deployment, reconcile);
}

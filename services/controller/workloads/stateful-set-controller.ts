import type { StatefulSet } from '../../../gen/berth/v1/workload_pb.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { boundsOf } from '../../../libs/model/workloads/bounds.ts';
import type { PodSlot } from '../../../libs/model/workloads/new-pod.ts';
import { planStatefulSet } from '../../../libs/model/workloads/stateful-set-plan.ts';
import { replicasOf } from '../../../libs/model/workloads/workload.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { ControllerContext } from '../context.ts';
import type { ReconcileResult } from '../reconcile/reconciler.ts';
import {
  countedStatus,
  isRolledOut,
  type RolloutState,
  startRolloutReconciler,
  stopPods,
} from './pods/rollout-reconciler.ts';

function reconcile(rollout: RolloutState<StatefulSet>): ReconcileResult<StatefulSet> {
  const { workload, replicas, revision, templates } = rollout;
  const { updateStrategy, podManagementPolicy } = workload.spec ?? {};
  const desired = replicasOf(workload);
  const status = countedStatus(rollout, desired);
  const partition = updateStrategy?.rollingUpdate?.partition ?? 0;
  const isCurrent = isRolledOut(replicas, revision, desired) || !templates.has(status.currentRevision);
  const currentRevision = isCurrent ? revision : status.currentRevision;

  const { start, stop } = planStatefulSet(replicas, {
    desired,
    revision,
    currentRevision,
    partition,
    ordered: podManagementPolicy !== 'Parallel',
    maxUnavailable: updateStrategy?.type === 'OnDelete' ? 0 : boundsOf(workload, desired).maxUnavailable,
  });
  const slotsOn = (hash: string): PodSlot[] => start.filter((slot) => slot.revision === hash);
  const starts = [...new Set([revision, currentRevision])].flatMap((hash) => rollout.start(hash, slotsOn(hash)));
  return {
    transactions: [...stopPods(stop), ...starts],
    next: { ...workload, status: { ...status, currentRevision } },
  };
}

export function startStatefulSetController(term: Term, context: ControllerContext): void {
  startRolloutReconciler(term, context, kinds.StatefulSet, reconcile);
}

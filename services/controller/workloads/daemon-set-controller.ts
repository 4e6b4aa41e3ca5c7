import type { Node } from '../../../gen/berth/v1/cluster_pb.ts';
import type { DaemonSet } from '../../../gen/berth/v1/workload_pb.ts';
import { mayRunOn } from '../../../libs/decisions/placement/constraints/eligibility.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { boundsOf } from '../../../libs/model/workloads/bounds.ts';
import { planDaemonSet } from '../../../libs/model/workloads/daemon-set-plan.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { ControllerContext } from '../context.ts';
import { readyConditionOf } from '../nodes/node-status.ts';
import type { ReconcileResult } from '../reconcile/reconciler.ts';
import {
  countedStatus,
  isRolledOut,
  type PodReplica,
  type RolloutState,
  startRolloutReconciler,
  stopPods,
} from './pods/rollout-reconciler.ts';

/** Reconciling a DaemonSet reads every node, so changes to nodes are gathered first. */
const NODE_GATHER_MS = 100;

function reconcile(rollout: RolloutState<DaemonSet>, nodes: ReadonlyMap<string, Node>): ReconcileResult<DaemonSet> {
  const { workload, replicas, revision } = rollout;
  const spec = workload.spec?.template?.spec;
  if (spec === undefined) return {};
  const podsByNode = new Map<string, PodReplica[]>();
  for (const [name, node] of nodes) {
    if (readyConditionOf(node)?.status === 'True' && mayRunOn(spec, node)) podsByNode.set(name, []);
  }
  // A pod on a node that is silent or newly tainted stays as it is, uncounted, and holds up no update.
  const misplaced: PodReplica[] = [];
  for (const pod of replicas) {
    const name = pod.record.stored.requiredNode;
    const node = nodes.get(name);
    const siblings = podsByNode.get(name);
    if (siblings) siblings.push(pod);
    else if (pod.node === '' || (node && !mayRunOn(spec, node, { running: true }))) misplaced.push(pod);
  }

  const desired = podsByNode.size;
  const onDelete = workload.spec?.updateStrategy?.type === 'OnDelete';
  const bounds = onDelete ? { maxSurge: 0, maxUnavailable: 0 } : boundsOf(workload, desired);
  const { start, stop } = planDaemonSet(podsByNode, { ...bounds, revision });
  const slots = start.map((requiredNode) => ({ requiredNode }));

  const counted = [...misplaced, ...[...podsByNode.values()].flat()];
  const status = countedStatus({ ...rollout, replicas: counted }, desired);
  const currentRevision = isRolledOut(counted, revision, desired) ? revision : status.currentRevision;
  return {
    transactions: [...stopPods([...misplaced, ...stop]), ...rollout.start(revision, slots)],
    next: { ...workload, status: { ...status, currentRevision } },
  };
}

export function startDaemonSetController(term: Term, context: ControllerContext): void {
  const nodes = context.informer(kinds.Node);
  const queue = startRolloutReconciler(term, context, kinds.DaemonSet, (rollout) => reconcile(rollout, nodes.items));
  nodes.onChange(() => {
    for (const key of context.informer(kinds.DaemonSet).items.keys()) queue.addAfter(key, NODE_GATHER_MS);
  }, term.signal);
}

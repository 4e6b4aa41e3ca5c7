// Runs the scheduler's checks on every node, to say why a pod does not fit and what would make it fit.
import { addTo } from '../../../basics/collections/maps.ts';
import type { NodeCheck, NodeFit, RejectionReason } from '../check.ts';
import { requirementsOf } from '../constraints/requirements.ts';
import type { PlacementPod } from '../pod.ts';
import type { ClusterState } from '../state/cluster-state.ts';
import { freeOn, type NodeState } from '../state/node-state.ts';
import { rewordForOwner } from './generated-pods.ts';
import { nearestFirst } from './nearest.ts';
import { explainShortage, summarizeShortage } from './shortage.ts';

export interface RejectionCount {
  readonly reason: RejectionReason | 'fits';
  readonly summary: string;
  readonly nodes: number;
}

function resourceCheck([resource, wanted]: [string, number]): NodeCheck<NodeState> {
  return {
    reason: 'resource',
    summary: summarizeShortage(resource),
    admits: (nodeState) => freeOn(nodeState, resource) >= wanted,
    explain: (nodeState) => explainShortage(nodeState, resource, wanted),
  };
}

/** The same checks that scheduling makes. Their order decides which one a rejected node is counted under. */
function checksFor(state: ClusterState, pod: PlacementPod): NodeCheck<NodeState>[] {
  const { checks, demand, rules } = requirementsOf(state, pod);
  const onNodeState = checks.map(
    (check): NodeCheck<NodeState> => ({
      ...check,
      admits: (nodeState) => check.admits(nodeState.node),
      explain: (nodeState) => check.explain(nodeState.node),
    }),
  );
  const all = [...onNodeState, ...[...demand.amounts].map(resourceCheck), ...rules];
  return all.map((check) => rewordForOwner(pod, check));
}

/** Runs `evaluate` with the pod's own charge removed, so that a nominated pod does not compete with itself. */
function withoutItself<Result>(state: ClusterState, pod: PlacementPod, evaluate: () => Result): Result {
  const held = state.remove(pod.uid);
  try {
    return evaluate();
  } finally {
    if (held) state.place(held.pod, held.nodeState.node.name);
  }
}

/** Each node counted once, under the first check it fails. Largest count first. */
export function countReasons(state: ClusterState, pod: PlacementPod): RejectionCount[] {
  return withoutItself(state, pod, () => {
    const checks = checksFor(state, pod);
    const counts = new Map<NodeCheck<NodeState> | undefined, number>();
    for (const nodeState of state.nodes.values()) {
      const failed = checks.find((check) => !check.admits(nodeState));
      addTo(counts, failed, 1);
    }
    const rows = new Map<string, RejectionCount>();
    for (const check of [...checks, undefined]) {
      const { reason, summary } = check ?? ({ reason: 'fits', summary: 'able to take it' } as const);
      const nodes = (counts.get(check) ?? 0) + (rows.get(summary)?.nodes ?? 0);
      if (nodes > 0) rows.set(summary, { reason, summary, nodes });
    }
    return [...rows.values()].sort((a, b) => b.nodes - a.nodes);
  });
}

/** The one-line message in a waiting pod's status. `obstacle` is that of its ParkedGroup. */
export function describeWait(counts: readonly RejectionCount[], obstacle = ''): string {
  const total = counts.reduce((sum, { nodes }) => sum + nodes, 0);
  if (obstacle !== '') return obstacle;
  if (total === 0) return 'there are no nodes';
  const fitting = counts.find(({ reason }) => reason === 'fits')?.nodes ?? 0;
  const failing = counts.filter(({ reason }) => reason !== 'fits').map(({ nodes, summary }) => `${nodes} ${summary}`);
  const headline = `${fitting} of ${total} ${total === 1 ? 'node fits' : 'nodes fit'}`;
  return failing.length === 0 ? headline : `${headline}: ${failing.join(', ')}`;
}

function fitOn(nodeState: NodeState, checks: readonly NodeCheck<NodeState>[]): NodeFit {
  const failed = checks.filter((check) => !check.admits(nodeState));
  // A constraint is checked twice, for the attribute and for the count, but is reported once.
  const distinct = failed.filter(
    ({ reason, summary }, index) =>
      reason !== 'constraint' || failed.findIndex((each) => each.summary === summary) === index,
  );
  const failures = distinct.map((check) => ({ reason: check.reason, ...check.explain(nodeState) }));
  return { node: nodeState.node.name, failures };
}

export function evaluateNode(state: ClusterState, pod: PlacementPod, nodeState: NodeState): NodeFit {
  return withoutItself(state, pod, () => fitOn(nodeState, checksFor(state, pod)));
}

/** Evaluates every node, and sorts the nodes that come nearest to fitting first. */
export function evaluateNodes(state: ClusterState, pod: PlacementPod): NodeFit[] {
  return withoutItself(state, pod, () => {
    const checks = checksFor(state, pod);
    return nearestFirst([...state.nodes.values()].map((nodeState) => fitOn(nodeState, checks)));
  });
}

/** The smallest change that would place the pod, given the node that comes nearest to fitting. */
export function adviceFor(pod: PlacementPod, nearest: NodeFit | undefined): string {
  if (nearest === undefined) return 'add a node';
  if (nearest.failures.some(({ reason }) => reason === 'pinned')) return `add the node ${pod.requiredNode}`;
  // What the volume needs of a node is unknown until the claim's fault is fixed.
  const fault = nearest.failures.find(({ reason }) => reason === 'claim');
  if (fault) return fault.remedy;
  // The volume's node would have ranked nearest if it existed, so it is gone.
  const stranded = nearest.failures.find(({ reason }) => reason === 'volume-node');
  if (stranded) return stranded.remedy;
  const remedies = [...new Set(nearest.failures.map(({ remedy }) => remedy))];
  return remedies.length === 0 ? '' : `${remedies.join(', and ')}; it would then fit on ${nearest.node}`;
}

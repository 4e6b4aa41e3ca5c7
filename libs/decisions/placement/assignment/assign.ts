// Assigns pods to nodes and charges them to the cluster state: on free capacity, by preemption, or as a gang.
import { demandOf } from '../../../model/pods/demand.ts';
import { fitsNow, isEligible, type PodRequirements, requirementsOf } from '../constraints/requirements.ts';
import { gangOf, type PlacementPod } from '../pod.ts';
import { chooseNode } from '../ranking/choose-node.ts';
import { chooseReplicaNodes } from '../replicas/pod-replicas.ts';
import type { ClusterState } from '../state/cluster-state.ts';
import { BY_GANG } from '../state/pod-counters.ts';
import { findVictims } from './preemption.ts';

/** A pod to place. `nominated` is the node where its victims are stopping, or empty. */
export interface PendingPod {
  readonly pod: PlacementPod;
  readonly nominated: string;
}

/** A pod and the node that it has been charged to. */
export interface Assignment {
  readonly pod: PlacementPod;
  readonly node: string;
  /** Undefined when the pod fits now. Otherwise it must wait for these pods, and any already stopping, to exit. */
  readonly victims?: readonly PlacementPod[];
}

function withReplicaNodes(
  state: ClusterState,
  pod: PlacementPod,
  node: string,
  { replicas }: PodRequirements,
): PlacementPod {
  return replicas ? { ...pod, replicaNodes: chooseReplicaNodes(state, replicas, node) } : pod;
}

export function assignFreeCapacity(state: ClusterState, { pod, nominated }: PendingPod): Assignment | undefined {
  const preferred = state.nodes.get(nominated);
  const requirements = requirementsOf(state, pod);
  const nodeState =
    preferred && isEligible(requirements, preferred) && fitsNow(requirements, preferred)
      ? preferred
      : chooseNode(state, pod);
  if (nodeState === undefined) return undefined;
  const node = nodeState.node.name;
  const assigned = withReplicaNodes(state, pod, node, requirements);
  state.place(assigned, node);
  return { pod: assigned, node };
}

/** Whether pods of lower priority than `pod` are still stopping on the node. */
export function awaitsVictims(state: ClusterState, pod: PlacementPod, node: string): boolean {
  const placed = [...(state.nodes.get(node)?.pods ?? [])];
  return placed.some((other) => other.terminating && !other.isNominated && other.priority < pod.priority);
}

/**
 * Whether these pods should keep waiting on their nominated nodes. If they chose again at every change, two preemptors
 * could undo each other for ever.
 */
export function areNominationsValid(state: ClusterState, nominees: readonly PendingPod[]): boolean {
  const isUsable = ({ pod, nominated }: PendingPod): boolean => {
    const nodeState = state.nodes.get(nominated);
    return nodeState !== undefined && isEligible(requirementsOf(state, pod), nodeState);
  };
  return nominees.every(isUsable) && nominees.some(({ pod, nominated }) => awaitsVictims(state, pod, nominated));
}

export function renewNomination(state: ClusterState, { pod, nominated }: PendingPod): Assignment {
  return { pod: withReplicaNodes(state, pod, nominated, requirementsOf(state, pod)), node: nominated, victims: [] };
}

/** The pod is charged at once, on top of its victims, so that no other pod takes the capacity that they free. */
export function assignByPreempting(state: ClusterState, { pod, nominated }: PendingPod): Assignment | undefined {
  const candidate = findVictims(state, pod, nominated);
  if (candidate === undefined) return undefined;
  const node = candidate.nodeState.node.name;
  for (const victim of candidate.victims) state.place({ ...victim, terminating: true }, node);
  const assigned = withReplicaNodes(state, pod, node, requirementsOf(state, pod));
  state.place(assigned, node);
  return { pod: assigned, node, victims: candidate.victims };
}

function release(state: ClusterState, assignments: readonly Assignment[]): void {
  for (const { pod, node, victims = [] } of assignments) {
    state.remove(pod.uid);
    for (const victim of victims) state.place(victim, node);
  }
}

export function placedMembers(state: ClusterState, gang: string): number {
  return state.podCounters.counter({
    id: `members of ${gang}`,
    anchors: [{ key: BY_GANG, values: [gang] }],
    matches: (pod) => gangOf(pod) === gang && !pod.terminating && !pod.isNominated,
  }).total;
}

function largestFirst(a: PendingPod, b: PendingPod): number {
  const [left, right] = [demandOf(a.pod.spec).amounts, demandOf(b.pod.spec).amounts];
  const by = (resource: string): number => (right.get(resource) ?? 0) - (left.get(resource) ?? 0);
  return right.size - left.size || by('memory') || by('cpu');
}

/** Assigns exactly `needed` of the members, or none. `possible` is how many could have been assigned. */
export function assignGang(
  state: ClusterState,
  members: readonly PendingPod[],
  { needed, preempting }: { needed: number; preempting: boolean },
): { assignments: Assignment[]; possible: number } {
  const assignments: Assignment[] = [];
  let left = members.toSorted(largestFirst);
  for (const assign of preempting ? [assignFreeCapacity, assignByPreempting] : [assignFreeCapacity]) {
    // Placing one member can make a node feasible for another, through affinity or spread, so failures are retried.
    for (let before = -1; before < assignments.length && assignments.length < needed; ) {
      before = assignments.length;
      left = left.filter((member) => {
        const assignment = assignments.length < needed ? assign(state, member) : undefined;
        if (assignment) assignments.push(assignment);
        return assignment === undefined;
      });
    }
  }
  if (assignments.length === needed) return { assignments, possible: needed };
  release(state, assignments);
  return { assignments: [], possible: assignments.length };
}

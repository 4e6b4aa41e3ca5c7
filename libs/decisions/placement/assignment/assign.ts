import { demandOf } from '../../../model/pods/demand.ts';
import { fitsNow, isEligible, requirementsOf } from '../constraints/requirements.ts';
import { gangOf, type PlacementPod } from '../pod.ts';
import { chooseNode } from '../ranking/choose-node.ts';
import type { ClusterState } from '../state/cluster-state.ts';
import { BY_GANG } from '../state/pod-counters.ts';
import { findVictims } from './preemption.ts';

/** A pod to place, and the node where room is being made for it, if any. */
export interface PendingPod {
  readonly pod: PlacementPod;
  readonly nominated: string;
}

/** Room that has been charged to a pod. */
export interface Assignment {
  readonly pod: PlacementPod;
  readonly node: string;
  /** Missing when the pod fits now. Otherwise it must wait for these, and any already stopping, to exit. */
  readonly victims?: readonly PlacementPod[];
}

export function assignFreeCapacity(state: ClusterState, { pod, nominated }: PendingPod): Assignment | undefined {
  const preferred = state.nodes.get(nominated);
  const requirements = requirementsOf(state, pod);
  const nodeState =
    preferred && isEligible(requirements, preferred) && fitsNow(requirements, preferred)
      ? preferred
      : chooseNode(state, pod);
  if (nodeState === undefined) return undefined;
  state.place(pod, nodeState.node.name);
  return { pod, node: nodeState.node.name };
}

/** Whether pods that this one outranks have yet to leave the node. */
export function awaitsVictims(state: ClusterState, pod: PlacementPod, node: string): boolean {
  const placed = [...(state.nodes.get(node)?.pods ?? [])];
  return placed.some((other) => other.terminating && !other.isNominated && other.priority < pod.priority);
}

/**
 * Whether to go on waiting for the room that is held for these pods. Choosing afresh at every change would let two
 * preemptors undo each other for ever.
 */
export function areNominationsValid(state: ClusterState, nominees: readonly PendingPod[]): boolean {
  const isUsable = ({ pod, nominated }: PendingPod): boolean => {
    const nodeState = state.nodes.get(nominated);
    return nodeState !== undefined && isEligible(requirementsOf(state, pod), nodeState);
  };
  return nominees.every(isUsable) && nominees.some(({ pod, nominated }) => awaitsVictims(state, pod, nominated));
}

export function renewNomination({ pod, nominated }: PendingPod): Assignment {
  return { pod, node: nominated, victims: [] };
}

/** The pod is charged at once, on top of its victims, so that nobody else takes the room as they leave. */
export function assignByPreempting(state: ClusterState, { pod, nominated }: PendingPod): Assignment | undefined {
  const candidate = findVictims(state, pod, nominated);
  if (candidate === undefined) return undefined;
  const node = candidate.nodeState.node.name;
  for (const victim of candidate.victims) state.place({ ...victim, terminating: true }, node);
  state.place(pod, node);
  return { pod, node, victims: candidate.victims };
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

/** Claims room for exactly `needed` of the members, or for none. `possible` is how many it found room for. */
export function assignGang(
  state: ClusterState,
  members: readonly PendingPod[],
  { needed, preempting }: { needed: number; preempting: boolean },
): { assignments: Assignment[]; possible: number } {
  const assignments: Assignment[] = [];
  let left = members.toSorted(largestFirst);
  for (const assign of preempting ? [assignFreeCapacity, assignByPreempting] : [assignFreeCapacity]) {
    // One member's arrival can open a node to another, through affinity or spread.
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

import { isPersistent } from '../../../model/volumes/claims.ts';
import type { Assignment } from '../assignment/assign.ts';
import { describeFit } from '../explain/nearest.ts';
import { evaluateNode } from '../explain/node-fit.ts';
import type { PlacementPod } from '../pod.ts';
import type { ClusterState } from '../state/cluster-state.ts';

const OBJECTIONS_MAX = 3;

/** Runs `evaluate` with the pods on their new nodes, and then restores `state`. */
export function whileRelocated<Result>(
  state: ClusterState,
  relocations: readonly Assignment[],
  evaluate: () => Result,
): Result {
  const before = relocations.map(({ pod }) => state.placed.get(pod.uid));
  try {
    for (const { pod, node } of relocations) state.place(pod, node);
    return evaluate();
  } finally {
    for (const { pod } of relocations) state.remove(pod.uid);
    for (const placement of before) if (placement) state.place(placement.pod, placement.nodeState.node.name);
  }
}

function withoutDisks(pod: PlacementPod): PlacementPod {
  return { ...pod, spec: { ...pod.spec, volumes: pod.spec.volumes.filter((volume) => !isPersistent(volume)) } };
}

/** Why the node could not run all of the pods at once. */
function objectionTo(state: ClusterState, pods: readonly PlacementPod[], node: string): string | undefined {
  const nodeState = state.nodes.get(node);
  if (nodeState === undefined) return `there is no node ${node}`;
  const together = pods.map((pod) => ({ pod: withoutDisks(pod), node }));
  return whileRelocated(state, together, () => {
    // The pods may use the capacity that the node keeps for them, as a replica's node does.
    for (const pod of pods) state.disks.occupy(pod, node);
    const fits = together.map(({ pod }) => evaluateNode(state, pod, nodeState));
    for (const { uid } of pods) state.disks.vacate(uid);
    // A scheduler that has just started has no offers yet. The caller has already checked that the node is ready.
    const failures = fits
      .map((fit) => fit.failures.filter(({ reason }) => reason !== 'not-offering'))
      .find(({ length }) => length > 0);
    return failures && `${node} ${describeFit({ node, failures })}`;
  });
}

/** The first node that could run the pods if their volumes were there, or else why the first few could not. */
export function firstNodeFor(
  state: ClusterState,
  pods: readonly PlacementPod[],
  nodes: readonly string[],
): { node: string } | { objections: string[] } {
  const objections: string[] = [];
  for (const node of nodes) {
    const objection = objectionTo(state, pods, node);
    if (objection === undefined) return { node };
    if (objections.length < OBJECTIONS_MAX) objections.push(objection);
  }
  return { objections };
}

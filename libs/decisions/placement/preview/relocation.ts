import { isPersistent } from '../../../model/volumes/claims.ts';
import { describeVerdict, judgeNode } from '../explain/node-fit.ts';
import type { PlacementPod } from '../pod.ts';
import type { Fleet } from '../state/cluster-state.ts';

const OBJECTIONS_MAX = 3;

/** A pod, and the node to which its volumes are going. */
export interface Relocation {
  readonly pod: PlacementPod;
  readonly node: string;
}

/** Runs `judge` with the pods on their new nodes, and then puts the fleet back as it was. */
export function whileRelocated<Result>(fleet: Fleet, relocations: readonly Relocation[], judge: () => Result): Result {
  const before = relocations.map(({ pod }) => fleet.placed.get(pod.uid));
  try {
    for (const { pod, node } of relocations) fleet.place(pod, node);
    return judge();
  } finally {
    for (const { pod } of relocations) fleet.remove(pod.uid);
    for (const placement of before) if (placement) fleet.place(placement.pod, placement.host.node.name);
  }
}

function withoutDisks(pod: PlacementPod): PlacementPod {
  return { ...pod, spec: { ...pod.spec, volumes: pod.spec.volumes.filter((volume) => !isPersistent(volume)) } };
}

/** Why the node could not run all of the pods at once. */
function objectionTo(fleet: Fleet, pods: readonly PlacementPod[], node: string): string | undefined {
  const host = fleet.hosts.get(node);
  if (host === undefined) return `there is no node ${node}`;
  const together = pods.map((pod) => ({ pod, node }));
  return whileRelocated(fleet, together, () => {
    for (const pod of pods) {
      // The caller knows which nodes are ready, and a scheduler that has just started does not.
      const misses = judgeNode(fleet, pod, host).misses.filter(({ reason }) => reason !== 'not-offering');
      if (misses.length > 0) return `${node} ${describeVerdict({ node, misses })}`;
    }
    return undefined;
  });
}

/** The first of the nodes that could run the pods if their volumes were there, or else why not the first few. */
export function firstNodeFor(
  fleet: Fleet,
  pods: readonly PlacementPod[],
  nodes: readonly string[],
): { node: string } | { objections: string[] } {
  const untied = pods.map(withoutDisks);
  const objections: string[] = [];
  for (const node of nodes) {
    const objection = objectionTo(fleet, untied, node);
    if (objection === undefined) return { node };
    if (objections.length < OBJECTIONS_MAX) objections.push(objection);
  }
  return { objections };
}

import { demandOf } from '../../../model/pods/demand.ts';
import { fitsNow, isEligible, profileOf } from '../constraints/requirements.ts';
import { gangOf, type PlacementPod } from '../pod.ts';
import { chooseHost } from '../ranking/choose-node.ts';
import type { Fleet } from '../state/cluster-state.ts';
import { BY_GANG } from '../state/pod-counters.ts';
import { findClearance } from './preemption.ts';

/** A pod to place, and the node where room is being made for it, if any. */
export interface Applicant {
  readonly pod: PlacementPod;
  readonly nominated: string;
}

/** Room that has been charged to a pod. */
export interface Claim {
  readonly pod: PlacementPod;
  readonly node: string;
  /** Missing when the pod fits now. Otherwise it must wait for these, and any already stopping, to exit. */
  readonly victims?: readonly PlacementPod[];
}

export function claimFreeRoom(fleet: Fleet, { pod, nominated }: Applicant): Claim | undefined {
  const promised = fleet.hosts.get(nominated);
  const profile = profileOf(fleet, pod);
  const host =
    promised && isEligible(profile, promised) && fitsNow(profile, promised) ? promised : chooseHost(fleet, pod);
  if (host === undefined) return undefined;
  fleet.place(pod, host.node.name);
  return { pod, node: host.node.name };
}

/** Whether pods that this one outranks have yet to leave the node. */
export function isBeingCleared(fleet: Fleet, pod: PlacementPod, node: string): boolean {
  const residents = [...(fleet.hosts.get(node)?.pods ?? [])];
  return residents.some((other) => other.terminating && !other.awaited && other.priority < pod.priority);
}

/**
 * Whether to go on waiting for the room that is held for these pods. Choosing afresh at every change would let two
 * preemptors undo each other for ever.
 */
export function arePromisesGood(fleet: Fleet, holders: readonly Applicant[]): boolean {
  const isUsable = ({ pod, nominated }: Applicant): boolean => {
    const host = fleet.hosts.get(nominated);
    return host !== undefined && isEligible(profileOf(fleet, pod), host);
  };
  return holders.every(isUsable) && holders.some(({ pod, nominated }) => isBeingCleared(fleet, pod, nominated));
}

export function renewPromise({ pod, nominated }: Applicant): Claim {
  return { pod, node: nominated, victims: [] };
}

/** The pod is charged at once, on top of its victims, so that nobody else takes the room as they leave. */
export function claimByPreempting(fleet: Fleet, { pod, nominated }: Applicant): Claim | undefined {
  const clearance = findClearance(fleet, pod, nominated);
  if (clearance === undefined) return undefined;
  const node = clearance.host.node.name;
  for (const victim of clearance.victims) fleet.place({ ...victim, terminating: true }, node);
  fleet.place(pod, node);
  return { pod, node, victims: clearance.victims };
}

function release(fleet: Fleet, claims: readonly Claim[]): void {
  for (const { pod, node, victims = [] } of claims) {
    fleet.remove(pod.uid);
    for (const victim of victims) fleet.place(victim, node);
  }
}

export function placedMembers(fleet: Fleet, gang: string): number {
  return fleet.census.tally({
    id: `members of ${gang}`,
    anchors: [{ key: BY_GANG, values: [gang] }],
    matches: (pod) => gangOf(pod) === gang && !pod.terminating && !pod.awaited,
  }).total;
}

function largestFirst(a: Applicant, b: Applicant): number {
  const [left, right] = [demandOf(a.pod.spec).amounts, demandOf(b.pod.spec).amounts];
  const by = (resource: string): number => (right.get(resource) ?? 0) - (left.get(resource) ?? 0);
  return right.size - left.size || by('memory') || by('cpu');
}

/** Claims room for exactly `needed` of the members, or for none. `possible` is how many it found room for. */
export function claimTogether(
  fleet: Fleet,
  members: readonly Applicant[],
  { needed, preempting }: { needed: number; preempting: boolean },
): { claims: Claim[]; possible: number } {
  const claims: Claim[] = [];
  let left = members.toSorted(largestFirst);
  for (const claimRoom of preempting ? [claimFreeRoom, claimByPreempting] : [claimFreeRoom]) {
    // One member's arrival can open a node to another, through affinity or spread.
    for (let before = -1; before < claims.length && claims.length < needed; ) {
      before = claims.length;
      left = left.filter((member) => {
        const claim = claims.length < needed ? claimRoom(fleet, member) : undefined;
        if (claim) claims.push(claim);
        return claim === undefined;
      });
    }
  }
  if (claims.length === needed) return { claims, possible: needed };
  release(fleet, claims);
  return { claims: [], possible: claims.length };
}

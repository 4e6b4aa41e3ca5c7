import { demandOf } from '../../../model/pods/demand.ts';
import { fitsNow, isEligible, type Profile, profileOf } from '../constraints/requirements.ts';
import type { PlacementPod } from '../pod.ts';
import { eligibleHosts } from '../ranking/choose-node.ts';
import type { Fleet } from '../state/cluster-state.ts';
import { freeOn, type Host } from '../state/node-state.ts';
import { type Allowance, allowanceOf } from './budgets.ts';

/** The search ends once this many nodes would do, as kube-scheduler's does. */
const CANDIDATES_MAX = 100;

export interface Clearance {
  readonly host: Host;
  /** The pods to stop. Empty when those already stopping will make enough room. */
  readonly victims: readonly PlacementPod[];
}

export function outranksAnyone(fleet: Fleet, pod: PlacementPod): boolean {
  if (pod.mayPreempt) for (const priority of fleet.priorities.keys()) if (priority < pod.priority) return true;
  return false;
}

const amountOf = (pod: PlacementPod, resource: string): number => demandOf(pod.spec).amounts.get(resource) ?? 0;

/** The pods on a host that could be stopped, or none if that could not free enough. */
function outranked({ pod, demand }: Profile, host: Host): PlacementPod[] {
  const lower = [...host.pods].filter((other) => other.priority < pod.priority && !other.mirror);
  if (lower.length === 0) return lower;
  for (const [resource, amount] of demand.amounts) {
    if (lower.reduce((free, other) => free + amountOf(other, resource), freeOn(host, resource)) < amount) return [];
  }
  return lower;
}

function byWorth(a: PlacementPod, b: PlacementPod): number {
  return a.priority - b.priority || Number(a.ready) - Number(b.ready) || (a.key < b.key ? 1 : -1);
}

/** Takes every outranked pod off the host, then puts back as many as can stay, those most worth keeping first. */
function victimsOn(fleet: Fleet, profile: Profile, host: Host, allowance: Allowance): PlacementPod[] | undefined {
  const lower = outranked(profile, host);
  if (lower.length === 0) return undefined;
  const stopping = lower.filter((pod) => pod.terminating);
  const leastFirst = lower.filter((pod) => !pod.terminating).sort(byWorth);
  const guarded = allowance(leastFirst);
  const running = [...leastFirst.filter((pod) => !guarded.has(pod)), ...guarded].reverse();

  for (const pod of lower) fleet.remove(pod.uid);
  const possible = fitsNow(profile, host);
  const victims: PlacementPod[] = [];
  for (const pod of running) {
    fleet.place(pod, host.node.name);
    if (!possible || fitsNow(profile, host)) continue;
    fleet.remove(pod.uid);
    victims.push(pod);
  }
  for (const pod of [...victims, ...stopping]) fleet.place(pod, host.node.name);
  return possible ? victims : undefined;
}

function highestPriority({ victims }: Clearance): number {
  return Math.max(...victims.map((pod) => pod.priority));
}

function isGentler(a: Clearance, b: Clearance): boolean {
  return (highestPriority(a) - highestPriority(b) || a.victims.length - b.victims.length) < 0;
}

/**
 * Where stopping pods of lower priority would make room, with the least harm and within every disruption budget.
 * `nominated` is where room is already being made for the pod. The fleet is left as it was.
 */
export function findClearance(fleet: Fleet, pod: PlacementPod, nominated: string): Clearance | undefined {
  if (!outranksAnyone(fleet, pod)) return undefined;
  const profile = profileOf(fleet, pod);
  const allowance = allowanceOf(fleet);
  const promised = fleet.hosts.get(nominated);
  const hosts = eligibleHosts(fleet, profile);
  let best: Clearance | undefined;
  let candidates = 0;
  for (const host of promised && isEligible(profile, promised) ? [promised, ...hosts] : hosts) {
    const victims = victimsOn(fleet, profile, host, allowance);
    if (victims === undefined || allowance(victims).size > 0) continue;
    if (victims.length === 0) return { host, victims };
    if (best === undefined || isGentler({ host, victims }, best)) best = { host, victims };
    if (++candidates === CANDIDATES_MAX) break;
  }
  return best;
}

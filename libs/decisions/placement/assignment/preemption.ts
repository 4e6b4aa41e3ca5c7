import { demandOf } from '../../../model/pods/demand.ts';
import { fitsNow, isEligible, type PodRequirements, requirementsOf } from '../constraints/requirements.ts';
import type { PlacementPod } from '../pod.ts';
import { eligibleNodes } from '../ranking/choose-node.ts';
import type { ClusterState } from '../state/cluster-state.ts';
import { freeOn, type NodeState } from '../state/node-state.ts';
import { type BudgetCheck, budgetCheckOf } from './budgets.ts';

/** The search ends once this many nodes would do, as kube-scheduler's does. */
const CANDIDATES_MAX = 100;

export interface PreemptionCandidate {
  readonly nodeState: NodeState;
  /** The pods to stop. Empty when those already stopping will free enough. */
  readonly victims: readonly PlacementPod[];
}

export function outranksAnyone(state: ClusterState, pod: PlacementPod): boolean {
  if (pod.mayPreempt) for (const priority of state.priorities.keys()) if (priority < pod.priority) return true;
  return false;
}

const amountOf = (pod: PlacementPod, resource: string): number => demandOf(pod.spec).amounts.get(resource) ?? 0;

/** The node's pods of lower priority, or none if stopping them all would not free enough. */
function outranked({ pod, demand }: PodRequirements, nodeState: NodeState): PlacementPod[] {
  const lower = [...nodeState.pods].filter((other) => other.priority < pod.priority && !other.mirror);
  if (lower.length === 0) return lower;
  for (const [resource, amount] of demand.amounts) {
    if (lower.reduce((free, other) => free + amountOf(other, resource), freeOn(nodeState, resource)) < amount)
      return [];
  }
  return lower;
}

function byImportance(a: PlacementPod, b: PlacementPod): number {
  return a.priority - b.priority || Number(a.ready) - Number(b.ready) || (a.key < b.key ? 1 : -1);
}

/** Removes every pod of lower priority, then puts back as many as can stay, the most important first. */
function victimsOn(
  state: ClusterState,
  requirements: PodRequirements,
  nodeState: NodeState,
  overBudget: BudgetCheck,
): PlacementPod[] | undefined {
  const lower = outranked(requirements, nodeState);
  if (lower.length === 0) return undefined;
  const stopping = lower.filter((pod) => pod.terminating);
  const leastFirst = lower.filter((pod) => !pod.terminating).sort(byImportance);
  const guarded = overBudget(leastFirst);
  const running = [...leastFirst.filter((pod) => !guarded.has(pod)), ...guarded].reverse();

  for (const pod of lower) state.remove(pod.uid);
  const possible = fitsNow(requirements, nodeState);
  const victims: PlacementPod[] = [];
  for (const pod of running) {
    state.place(pod, nodeState.node.name);
    if (!possible || fitsNow(requirements, nodeState)) continue;
    state.remove(pod.uid);
    victims.push(pod);
  }
  for (const pod of [...victims, ...stopping]) state.place(pod, nodeState.node.name);
  return possible ? victims : undefined;
}

function highestPriority({ victims }: PreemptionCandidate): number {
  return Math.max(...victims.map((pod) => pod.priority));
}

function isLessHarmful(a: PreemptionCandidate, b: PreemptionCandidate): boolean {
  return (highestPriority(a) - highestPriority(b) || a.victims.length - b.victims.length) < 0;
}

/**
 * The node where stopping pods of lower priority makes the pod fit with the least harm, within every disruption budget.
 * The node that the pod is already `nominated` for is tried first. `state` is left as it was.
 */
export function findVictims(
  state: ClusterState,
  pod: PlacementPod,
  nominated: string,
): PreemptionCandidate | undefined {
  if (!outranksAnyone(state, pod)) return undefined;
  const requirements = requirementsOf(state, pod);
  const overBudget = budgetCheckOf(state);
  const preferred = state.nodes.get(nominated);
  const nodes = eligibleNodes(state, requirements);
  let best: PreemptionCandidate | undefined;
  let candidates = 0;
  for (const nodeState of preferred && isEligible(requirements, preferred) ? [preferred, ...nodes] : nodes) {
    const victims = victimsOn(state, requirements, nodeState, overBudget);
    if (victims === undefined || overBudget(victims).size > 0) continue;
    if (victims.length === 0) return { nodeState, victims };
    if (best === undefined || isLessHarmful({ nodeState, victims }, best)) best = { nodeState, victims };
    if (++candidates === CANDIDATES_MAX) break;
  }
  return best;
}

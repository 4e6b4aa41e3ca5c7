import { getOrAdd } from '../../../basics/collections/maps.ts';
import type { NodeCheck } from '../check.ts';
import type { ClusterState, Derivation } from '../state/cluster-state.ts';
import type { NodeState } from '../state/node-state.ts';

interface Positional {
  /** The label whose nodes all get the same answer. Undefined when each node gets its own. */
  readonly topologyKey: string | undefined;
  /**
   * Names the question being asked. While it stays the same, a rule without a topologyKey may change its answer
   * only for a host whose own pods changed, which is what lets a pool remember the answers.
   */
  cacheKey(): string;
}

/** A requirement that depends on the pods already placed. */
export interface PlacementRule extends NodeCheck<NodeState>, Positional {
  /** Placing another pod may turn a refusal into a pass, as it can for affinity and spread. */
  readonly easedByArrivals: boolean;
}

/** A wish that depends on the pods already placed. The node with most points wins. */
export interface Preference extends Positional {
  points(nodeState: NodeState): number;
  /** Every host that may have more than 0 points. */
  favoured(): Iterable<NodeState>;
}

export interface RuleSet {
  readonly rules: PlacementRule[];
  readonly preferences: Preference[];
}

const sharedLabels: Derivation<Map<string, boolean>> = () => new Map();

/** `key`, unless no two nodes share a value of it, as with host names. */
export function topologyKeyFor(state: ClusterState, key: string): string | undefined {
  const isShared = (): boolean => [...state.domains(key).values()].some((nodes) => nodes.size > 1);
  return getOrAdd(state.derived(sharedLabels), key, isShared) ? key : undefined;
}

/** "on it" or "in zone a", to follow a statement about a host. */
export function describeDomain({ node }: NodeState, key: string): string {
  return node.attributes[key] === node.name ? 'on it' : `in its ${key} (${node.attributes[key]})`;
}

export function pods(count: number): string {
  return count === 1 ? '1 pod' : `${count} pods`;
}

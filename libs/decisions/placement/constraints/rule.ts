import { getOrAdd } from '../../../basics/collections/maps.ts';
import type { NodeCheck } from '../check.ts';
import type { ClusterState, Derivation } from '../state/cluster-state.ts';
import type { NodeState } from '../state/node-state.ts';

interface DependsOnPods {
  /** Nodes with the same value of this label get the same result. Undefined when each node has its own. */
  readonly topologyKey: string | undefined;
  /**
   * Identifies the rule and the counts that it depends on. While the key stays the same, a rule without a topologyKey
   * may change its result only for a node whose own pods changed. That lets a NodeIndex cache the results.
   */
  cacheKey(): string;
}

/** A hard requirement that depends on the pods already placed. */
export interface PlacementRule extends NodeCheck<NodeState>, DependsOnPods {
  /** Placing another pod may make a rejected node feasible, as with affinity and spread. */
  readonly easedByArrivals: boolean;
}

/** A soft requirement that depends on the pods already placed. The node with most points wins. */
export interface Preference extends DependsOnPods {
  points(nodeState: NodeState): number;
  /** Every node that may have more than 0 points. */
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

/** "on it" or "in its zone (a)", to follow a statement about a node. */
export function describeDomain({ node }: NodeState, key: string): string {
  return node.attributes[key] === node.name ? 'on it' : `in its ${key} (${node.attributes[key]})`;
}

export function describePods(count: number): string {
  return count === 1 ? '1 pod' : `${count} pods`;
}

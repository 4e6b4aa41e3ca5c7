import { getOrAdd } from '../../../model/resources/label-index.ts';
import type { Check } from '../check.ts';
import type { Derivation, Fleet } from '../state/cluster-state.ts';
import type { Host } from '../state/node-state.ts';

interface Positional {
  /** The label whose nodes all get the same answer. Undefined when each node gets its own. */
  readonly topologyKey: string | undefined;
  /**
   * Names the question being asked. While it stays the same, a rule without a topologyKey may change its answer
   * only for a host whose own pods changed, which is what lets a pool remember the answers.
   */
  stamp(): string;
}

/** A requirement that depends on the pods already placed. */
export interface Rule extends Check<Host>, Positional {
  /** Placing another pod may turn a refusal into a pass, as it can for affinity and spread. */
  readonly easedByArrivals: boolean;
}

/** A wish that depends on the pods already placed. The node with most points wins. */
export interface Preference extends Positional {
  points(host: Host): number;
  /** Every host that may have more than 0 points. */
  favoured(): Iterable<Host>;
}

export interface Rules {
  readonly rules: Rule[];
  readonly preferences: Preference[];
}

const sharedLabels: Derivation<Map<string, boolean>> = () => new Map();

/** `key`, unless no two nodes share a value of it, as with host names. */
export function topologyKeyFor(fleet: Fleet, key: string): string | undefined {
  const isShared = (): boolean => [...fleet.domains(key).values()].some((hosts) => hosts.size > 1);
  return getOrAdd(fleet.derived(sharedLabels), key, isShared) ? key : undefined;
}

/** "on it" or "in zone a", to follow a statement about a host. */
export function whereabouts({ node }: Host, key: string): string {
  return node.attributes[key] === node.name ? 'on it' : `in its ${key} (${node.attributes[key]})`;
}

export function pods(count: number): string {
  return count === 1 ? '1 pod' : `${count} pods`;
}

import { COPIES_ANNOTATION } from '../../../model/volumes/replication.ts';
import type { CheckFailure, NodeFit } from '../check.ts';
import { describeFit, nearestFirst } from '../explain/nearest.ts';
import type { ClusterState } from '../state/cluster-state.ts';
import { evaluateReplicaNode, type ReplicaSearch } from './replica-search.ts';

const MISSES_SHOWN = 3;

/** The nodes that cannot take the replica, the nearest to it first. */
export function missesOf(state: ClusterState, search: ReplicaSearch, simulated: boolean): NodeFit[] {
  const fits = Array.from(state.nodes.values(), (each) => evaluateReplicaNode(state, search, each, simulated));
  return nearestFirst(fits.filter(({ failures }) => failures.length > 0));
}

/** The first few that are not among `but`. It is called for each node of a fleet, so it reads no further. */
function firstOf(misses: readonly NodeFit[], but: readonly string[], count: number): NodeFit[] {
  return misses
    .slice(0, count + but.length)
    .filter(({ node }) => !but.includes(node))
    .slice(0, count);
}

/** Such as "n2 is cordoned; n3 is 1 GiB short in directory data". */
export function describeMisses(misses: readonly NodeFit[], but: readonly string[]): string {
  const first = firstOf(misses, but, MISSES_SHOWN + 1);
  const shown = first.slice(0, MISSES_SHOWN).map((fit) => `${fit.node} ${describeFit(fit)}`);
  return [...shown, ...(first.length > MISSES_SHOWN ? ['and more'] : [])].join('; ') || 'there is no other node';
}

export interface TooFewNodes {
  readonly primary: string;
  readonly wanted: number;
  readonly found: number;
  readonly misses: readonly NodeFit[];
}

export function explainTooFewNodes({ primary, wanted, found, misses }: TooFewNodes): CheckFailure {
  const lacking = wanted - found;
  const nearest = firstOf(misses, [primary], lacking);
  const remedies = nearest.flatMap(({ failures }) => failures.map(({ remedy, nodeRemedy }) => nodeRemedy ?? remedy));
  const toAdd = lacking - nearest.length;
  if (toAdd > 0) {
    const nodes = toAdd === 1 ? 'a node' : `${toAdd} nodes`;
    remedies.push(`add ${nodes}, or ask for fewer copies with the annotation ${COPIES_ANNOTATION}`);
  }
  const what = wanted === 1 ? 'no node for its replica' : `nodes for only ${found} of its ${wanted} replicas`;
  return {
    detail: `has ${what} (${describeMisses(misses, [primary])})`,
    remedy: [...new Set(remedies)].join(', and '),
  };
}

import { isSimulated } from '../../../model/resources/simulated.ts';
import type { NodeFit } from '../check.ts';
import type { PlacementRule } from '../constraints/rule.ts';
import type { PlacementNode } from '../node.ts';
import type { ClusterState } from '../state/cluster-state.ts';
import { explainTooFewNodes, missesOf } from './explain-replicas.ts';
import type { PodReplicas } from './pod-replicas.ts';
import { replicaIndexFor } from './replica-index.ts';
import { type ReplicaSearch, someReplicaNodes } from './replica-search.ts';

/** A search that too few nodes pass for the pod's own node not to matter. */
interface Scarcity {
  readonly search: ReplicaSearch;
  readonly simulated: boolean;
  /** How many nodes besides the pod's own must pass it. */
  readonly wanted: number;
  /** All that do. */
  readonly hosts: readonly string[];
  misses?: NodeFit[];
}

/** Whoever passes a search passes those after it. So there are nodes for all if, for each n, n nodes pass the nth. */
function scarcitiesOf(state: ClusterState, searches: PodReplicas): Scarcity[] {
  return [false, true].flatMap((simulated) =>
    searches.flatMap((search, position) => {
      const wanted = position + 1;
      const hosts = someReplicaNodes(state, search, { simulated, count: wanted + 1 });
      return hosts.length > wanted ? [] : [{ search, simulated, wanted, hosts: hosts.sort() }];
    }),
  );
}

/** Admits a node if enough others can hold the replicas. It looks at a few of those, and only after a change. */
export function replicaRule(state: ClusterState, searches: PodReplicas): PlacementRule {
  let known: { version: object | undefined; scarcities: Scarcity[] } | undefined;

  function current(): Scarcity[] {
    const version = searches[0] && replicaIndexFor(state, searches[0].rules).version();
    if (known === undefined || known.version !== version)
      known = { version, scarcities: scarcitiesOf(state, searches) };
    return known.scarcities;
  }

  const unmetOn = ({ name, attributes }: PlacementNode): Scarcity | undefined =>
    current().findLast(
      ({ simulated, wanted, hosts }) =>
        simulated === isSimulated(attributes) && hosts.length - Number(hosts.includes(name)) < wanted,
    );

  return {
    reason: 'replicas',
    summary: 'with too few other nodes for its replicas',
    topologyKey: undefined,
    easedByArrivals: false,
    cacheKey: () => JSON.stringify(current().map(({ simulated, wanted, hosts }) => [simulated, wanted, hosts])),
    admits: ({ node }) => unmetOn(node) === undefined,
    explain({ node }) {
      const unmet = unmetOn(node);
      if (unmet === undefined) return { detail: '', remedy: '' };
      unmet.misses ??= missesOf(state, unmet.search, unmet.simulated);
      const found = unmet.hosts.filter((name) => name !== node.name).length;
      return explainTooFewNodes({ wanted: unmet.wanted, found, misses: unmet.misses, primary: node.name });
    },
  };
}

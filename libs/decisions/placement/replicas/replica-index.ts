import { getOrAdd } from '../../../basics/collections/maps.ts';
import { own } from '../../../model/resources/metadata.ts';
import { isSimulated } from '../../../model/resources/simulated.ts';
import type { NodeCheck } from '../check.ts';
import { freeIn } from '../disks/space.ts';
import type { PlacementNode } from '../node.ts';
import { type Capacity, capacityOf, type FitTest, isCheaper, RankedNode, Ranking } from '../ranking/ranking.ts';
import type { ClusterState, Derivation } from '../state/cluster-state.ts';
import { freeOn, type NodeState } from '../state/node-state.ts';

const INDEXES_MAX = 32;
/** A shared zone weighs more than any number of shared racks. */
const DOMAINS = [
  { weight: 100, labels: ['topology.kubernetes.io/zone', 'zone'] },
  { weight: 1, labels: ['rack'] },
];

/** What a node must be, whatever it holds, to have a replica of some pods' volumes. */
export interface ReplicaNodeRules {
  /** Equal for rules that admit the same nodes. */
  readonly id: string;
  readonly checks: readonly NodeCheck<PlacementNode>[];
}

export interface ReplicaQuery {
  /** A simulated node keeps no data, so it holds replicas only for its like. */
  readonly simulated: boolean;
  /** CPU, memory, and as `other`, bytes in directories. */
  readonly need: Capacity;
  readonly fits: FitTest;
}

interface Bucket {
  readonly domains: readonly (string | undefined)[];
  readonly simulated: boolean;
  readonly ranking: Ranking;
}

function domainsOf({ attributes }: PlacementNode): (string | undefined)[] {
  return DOMAINS.map(({ labels }) => labels.map((label) => own(attributes, label)).find(Boolean));
}

/** How likely it is that a node fails together with these. A missing label counts as half a match. */
function overlapOf(domains: Bucket['domains'], others: readonly Bucket['domains'][]): number {
  let overlap = 0;
  for (const other of others) {
    for (const [level, { weight }] of DOMAINS.entries()) {
      const [ours, theirs] = [domains[level], other[level]];
      overlap += weight * (ours === undefined || theirs === undefined ? 0.5 : Number(ours === theirs));
    }
  }
  return overlap;
}

/**
 * The nodes that may hold replicas, in one ranking by free room for each rack of each zone. A search visits the head of
 * each ranking, and only the nodes that have changed are ranked again.
 */
export class ReplicaIndex {
  readonly #state: ClusterState;
  readonly #buckets: Bucket[];
  readonly #entries = new Map<NodeState, { entry: RankedNode; ranking: Ranking }>();
  readonly #stale = new Set<NodeState>();
  #version: object = {};

  constructor(state: ClusterState, { checks }: ReplicaNodeRules) {
    this.#state = state;
    const buckets = new Map<string, Bucket>();
    for (const nodeState of state.nodes.values()) {
      const { node } = nodeState;
      if (!checks.every((check) => check.admits(node))) continue;
      const kind = { domains: domainsOf(node), simulated: isSimulated(node.attributes) };
      const { ranking } = getOrAdd(buckets, JSON.stringify(kind), () => ({ ...kind, ranking: new Ranking() }));
      this.#entries.set(nodeState, { entry: new RankedNode(nodeState, this.#entries.size), ranking });
      this.#stale.add(nodeState);
      nodeState.watchers.add(this.#stale);
    }
    this.#buckets = [...buckets.values()];
  }

  /** The same object for as long as none of its nodes changes. */
  version(): object {
    this.#refresh();
    return this.#version;
  }

  /** The node that is furthest from the `holders` of other copies, then has most room, then is first by name. */
  best({ simulated, need, fits }: ReplicaQuery, holders: readonly PlacementNode[]): NodeState | undefined {
    this.#refresh();
    const taken = holders.map(domainsOf);
    let best: RankedNode | undefined;
    let least = Number.POSITIVE_INFINITY;
    const beats = (entry: RankedNode | undefined, overlap: number): boolean =>
      entry !== undefined && (best === undefined || overlap < least || (overlap === least && isCheaper(entry, best)));
    for (const bucket of this.#buckets) {
      const overlap = overlapOf(bucket.domains, taken);
      if (bucket.simulated !== simulated || !beats(bucket.ranking.head(), overlap)) continue;
      const entry = bucket.ranking.first(need, fits);
      if (beats(entry, overlap)) [best, least] = [entry, overlap];
    }
    return best?.nodeState;
  }

  /** The names of `count` nodes that pass, or of all if there are fewer. */
  some({ simulated, need, fits }: ReplicaQuery, count: number): string[] {
    this.#refresh();
    const found: string[] = [];
    const isLast = (nodeState: NodeState): boolean => fits(nodeState) && found.push(nodeState.node.name) === count;
    this.#buckets.some((bucket) => bucket.simulated === simulated && bucket.ranking.first(need, isLast));
    return found;
  }

  close(): void {
    for (const nodeState of this.#entries.keys()) nodeState.watchers.delete(this.#stale);
  }

  #refresh(): void {
    if (this.#stale.size === 0) return;
    for (const nodeState of this.#stale) this.#rank(nodeState);
    this.#stale.clear();
    this.#version = {};
  }

  #rank(nodeState: NodeState): void {
    const ranked = this.#entries.get(nodeState);
    if (ranked === undefined) return;
    const { entry, ranking } = ranked;
    ranking.remove(entry);
    const { pools, agent } = this.#state.disks.spaceOn(entry.name);
    if (!agent?.replicates) return;
    const freeBytes = pools.reduce((sum, pool) => sum + (pool.type === 'Directory' ? freeIn(pool) : 0), 0);
    entry.cost = -freeBytes;
    entry.free = capacityOf(freeOn(nodeState, 'cpu'), freeOn(nodeState, 'memory'), freeBytes);
    ranking.add(entry);
  }
}

const indexesById: Derivation<Map<string, ReplicaIndex>> = () => new Map();

export function replicaIndexFor(state: ClusterState, rules: ReplicaNodeRules): ReplicaIndex {
  const indexes = state.derived(indexesById);
  return getOrAdd(indexes, rules.id, () => {
    for (const [id, oldest] of indexes) {
      if (indexes.size < INDEXES_MAX) break;
      indexes.delete(id);
      oldest.close();
    }
    return new ReplicaIndex(state, rules);
  });
}

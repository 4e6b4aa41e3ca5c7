import { getOrAdd } from '../../../basics/collections/maps.ts';
import type { Amounts } from '../../../model/pods/demand.ts';
import type { PlacementRule, Preference } from '../constraints/rule.ts';
import type { PlacementStrategy } from '../pod.ts';
import { freeOn, hasCapacity, loadOf, type NodeState } from '../state/node-state.ts';
import type { FitTest } from './ranking.ts';
import { type Capacity, capacityOf, isCheaper, RankedNode, Ranking } from './ranking.ts';

/** Waste outweighs any node's load, and one point of disk score outweighs both. */
const WASTE_COST = 1_024;
const DISK_SCORE_COST = 2 * WASTE_COST;

/** A pod's rules and preferences, split by whether they are evaluated once for a bucket or for each node. */
export interface IndexQuery {
  readonly bucketRules: readonly PlacementRule[];
  readonly bucketPreferences: readonly Preference[];
  readonly nodeRules: readonly PlacementRule[];
  readonly nodePreferences: readonly Preference[];
}

export interface NodeIndexOptions {
  readonly nodes: readonly NodeState[];
  readonly strategy: PlacementStrategy;
  /** The resource, besides CPU and memory, to search by. */
  readonly otherResource: string;
  /** Nodes share a bucket when they agree on these labels and on their fixed points. */
  readonly topologyKeys: readonly string[];
  fixedPoints(nodeState: NodeState): number;
  /** The node has something scarce that the pod does not ask for, so it ranks below otherwise equal nodes. */
  wastes(nodeState: NodeState): boolean;
  /** Breaks ties in points, ahead of `wastes` and of the strategy's comparison of CPU and memory load. */
  diskScore?(nodeState: NodeState): number;
}

interface Bucket {
  /** Any one of its nodes. Bucket rules give the same result for all of them. */
  readonly sample: NodeState;
  readonly points: number;
  readonly ranking: Ranking;
}

function pointsFor(preferences: readonly Preference[], nodeState: NodeState): number {
  let points = 0;
  for (const preference of preferences) points += preference.points(nodeState);
  return points;
}

function admitsAll(rules: readonly PlacementRule[], nodeState: NodeState): boolean {
  for (const rule of rules) if (!rule.admits(nodeState)) return false;
  return true;
}

/**
 * The nodes that one kind of pod is eligible for, ranked so that the best is found without visiting the rest.
 *
 * Scoring every node for every pod is the obvious design, and costs pods times nodes. Here the order of nodes does not
 * depend on the pod, so it is kept between pods and updated only where a node changed. Rules about zones or racks are
 * evaluated once for each bucket of nodes that share those labels. Rules about single nodes are evaluated lazily, from
 * the top: a node that fails leaves the ranking and one that loses points moves down, until its pods or the query
 * change. The result is exactly what scoring every node would give.
 */
export class NodeIndex {
  readonly nodes: readonly NodeState[];
  readonly #options: NodeIndexOptions;
  readonly #buckets: Bucket[];
  readonly #entries = new Map<NodeState, { entry: RankedNode; ranking: Ranking }>();
  /** Nodes whose entries are out of date. */
  readonly #stale = new Set<NodeState>();
  /** Nodes that the current query has moved or removed. They are ranked again when the query changes. */
  readonly #adjusted = new Set<NodeState>();
  #queryKey = '';

  constructor(options: NodeIndexOptions) {
    this.nodes = options.nodes;
    this.#options = options;
    const buckets = new Map<string, Bucket>();
    for (const nodeState of options.nodes) {
      const points = options.fixedPoints(nodeState);
      const id = JSON.stringify([points, ...options.topologyKeys.map((key) => nodeState.node.attributes[key])]);
      const { ranking } = getOrAdd(buckets, id, () => ({ sample: nodeState, points, ranking: new Ranking() }));
      this.#entries.set(nodeState, { entry: new RankedNode(nodeState, this.#entries.size), ranking });
      this.#stale.add(nodeState);
      nodeState.watchers.add(this.#stale);
    }
    this.#buckets = [...buckets.values()];
  }

  /** The node with most points, then the best for the strategy, then the first by name. */
  best(amounts: Amounts, query: IndexQuery): NodeState | undefined {
    this.#refresh(query);
    const amount = (resource: string): number => amounts.get(resource) ?? 0;
    const need = capacityOf(amount('cpu'), amount('memory'), amount(this.#options.otherResource));
    const fits = (nodeState: NodeState): boolean => hasCapacity(nodeState, amounts);
    let best: RankedNode | undefined;
    let bestPoints = Number.NEGATIVE_INFINITY;
    const beats = (entry: RankedNode, points: number): boolean =>
      best === undefined || points > bestPoints || (points === bestPoints && isCheaper(entry, best));

    for (const { sample, points, ranking } of this.#buckets) {
      const head = ranking.head();
      const bucketPoints = points + pointsFor(query.bucketPreferences, sample);
      if (!head || !beats(head, bucketPoints + head.points) || !admitsAll(query.bucketRules, sample)) continue;
      const entry = this.#bestIn(ranking, need, fits, query);
      if (entry === undefined || !beats(entry, bucketPoints + entry.points)) continue;
      best = entry;
      bestPoints = bucketPoints + entry.points;
    }
    return best?.nodeState;
  }

  close(): void {
    for (const nodeState of this.nodes) nodeState.watchers.delete(this.#stale);
  }

  #bestIn(ranking: Ranking, need: Capacity, fits: FitTest, query: IndexQuery): RankedNode | undefined {
    for (let entry = ranking.first(need, fits); entry; entry = ranking.first(need, fits)) {
      const admitted = admitsAll(query.nodeRules, entry.nodeState);
      if (admitted && pointsFor(query.nodePreferences, entry.nodeState) === entry.points) return entry;
      this.#rank(entry.nodeState, query);
    }
    return undefined;
  }

  #refresh(query: IndexQuery): void {
    let queryKey = '';
    for (const rule of query.nodeRules) queryKey += `${rule.cacheKey()};`;
    for (const preference of query.nodePreferences) queryKey += `${preference.cacheKey()};`;
    if (queryKey !== this.#queryKey) {
      this.#queryKey = queryKey;
      for (const nodeState of this.#adjusted) this.#stale.add(nodeState);
      this.#adjusted.clear();
      // Lazy evaluation can only move a node down, so the nodes that may move up are ranked now.
      for (const each of query.nodePreferences) for (const nodeState of each.favoured()) this.#stale.add(nodeState);
    }
    if (this.#stale.size === 0) return;
    for (const nodeState of this.#stale) this.#rank(nodeState, query);
    this.#stale.clear();
  }

  #rank(nodeState: NodeState, { nodeRules, nodePreferences }: IndexQuery): void {
    const ranked = this.#entries.get(nodeState);
    if (ranked === undefined) return;
    const { entry, ranking } = ranked;
    ranking.remove(entry);
    if (freeOn(nodeState, 'pods') === 0) return;
    const admitted = admitsAll(nodeRules, nodeState);
    entry.points = pointsFor(nodePreferences, nodeState);
    if (!admitted || entry.points !== 0) this.#adjusted.add(nodeState);
    if (!admitted) return;
    entry.cost = this.#options.strategy === 'spread' ? loadOf(nodeState) : -loadOf(nodeState);
    if (this.#options.wastes(nodeState)) entry.cost += WASTE_COST;
    entry.cost -= DISK_SCORE_COST * (this.#options.diskScore?.(nodeState) ?? 0);
    const otherFree = freeOn(nodeState, this.#options.otherResource);
    entry.free = capacityOf(freeOn(nodeState, 'cpu'), freeOn(nodeState, 'memory'), otherFree);
    ranking.add(entry);
  }
}

import { getOrAdd } from '../../../basics/collections/maps.ts';
import type { Amounts } from '../../../model/pods/demand.ts';
import type { PlacementRule, Preference } from '../constraints/rule.ts';
import type { PlacementStrategy } from '../pod.ts';
import { freeOn, hasCapacity, loadOf, type NodeState } from '../state/node-state.ts';
import { type Capacity, capacityOf, isCheaper, RankedNode, Ranking } from './ranking.ts';

/** More than any host's load, and more than both. */
const WASTE_COST = 1_024;
const DISK_SCORE_COST = 2 * WASTE_COST;

/** A pod's rules and preferences, split by whether a whole cell or each host has to be asked. */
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
  /** Hosts share a cell when they agree on these labels and on their fixed points. */
  readonly topologyKeys: readonly string[];
  fixedPoints(nodeState: NodeState): number;
  /** The host has something scarce that the pod does not ask for. It is chosen after those that are otherwise equal. */
  wastes(nodeState: NodeState): boolean;
  /** Among equal points, it counts before waste and the strategy's view of CPU and memory. */
  diskScore?(nodeState: NodeState): number;
}

interface Bucket {
  /** Answers for the whole cell. */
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
 * The hosts that some kind of pod is eligible for, ranked so that the best is found without visiting the rest.
 *
 * Scoring every node for every pod is the obvious design, and costs pods times nodes. Here the order of hosts does
 * not depend on the pod, so it is kept between pods and mended only where a host changed. Rules about zones or racks
 * are asked once for each cell of hosts that share those labels. Rules about single hosts are asked lazily, from the
 * top: a host that fails leaves the ranking and one that loses points moves down, until its pods or the question
 * change. The result is exactly what scoring every node would give.
 */
export class NodeIndex {
  readonly nodes: readonly NodeState[];
  readonly #options: NodeIndexOptions;
  readonly #buckets: Bucket[];
  readonly #entries = new Map<NodeState, { entry: RankedNode; ranking: Ranking }>();
  /** Hosts whose entries are out of date. */
  readonly #stale = new Set<NodeState>();
  /** Hosts that were moved or taken out for the current question. */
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

  /** The host with most points, then the best for the strategy, then the first by name. */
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

  #bestIn(
    ranking: Ranking,
    need: Capacity,
    fits: (nodeState: NodeState) => boolean,
    query: IndexQuery,
  ): RankedNode | undefined {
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
      // Laziness can only move a host down, so those that may move up are ranked now.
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
    entry.free = capacityOf(
      freeOn(nodeState, 'cpu'),
      freeOn(nodeState, 'memory'),
      freeOn(nodeState, this.#options.otherResource),
    );
    ranking.add(entry);
  }
}

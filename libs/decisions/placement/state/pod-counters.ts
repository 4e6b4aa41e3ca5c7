import { addTo, addToGroup, getOrAdd, removeFromGroup } from '../../../basics/collections/maps.ts';
import { own } from '../../../model/resources/metadata.ts';
import { type Anchor, createSelectorIndex } from '../../../model/resources/selector-index.ts';
import { gangOf, type PlacementPod } from '../pod.ts';
import type { NodeState, PlacedPod } from './node-state.ts';

/** The nodes whose pods count. */
export interface NodeScope {
  readonly id: string;
  includes(nodeState: NodeState): boolean;
}

/** A counter's pods, summed by topology domain: the nodes that share a value of one label. */
class DomainCounts {
  readonly counts = new Map<string, number>();
  /** Rises with every change. */
  version = 0;
  /** How many domains have each count, which gives the least without visiting them all. */
  readonly #histogram = new Map<number, number>();
  readonly #key: string;
  readonly #scope: NodeScope | undefined;

  constructor(key: string, scope: NodeScope | undefined) {
    this.#key = key;
    this.#scope = scope;
  }

  add(nodeState: NodeState, change: number): void {
    const domain = own(nodeState.node.attributes, this.#key);
    if (domain === undefined || this.#scope?.includes(nodeState) === false) return;
    const count = addTo(this.counts, domain, change);
    if (count !== change) addTo(this.#histogram, count - change, -1);
    if (count !== 0) addTo(this.#histogram, count, 1);
    this.version++;
  }

  /** The count in the node's domain. Undefined when the node lacks the label. */
  at(nodeState: NodeState): number | undefined {
    const domain = own(nodeState.node.attributes, this.#key);
    return domain === undefined ? undefined : (this.counts.get(domain) ?? 0);
  }

  /** The lowest count, given how many domains there are. */
  least(domains: number): number {
    return domains === 0 || this.counts.size < domains ? 0 : Math.min(...this.#histogram.keys());
  }
}

let lastSerial = 0;

/** How many pods of one query are on each node, updated as pods are placed and removed. */
export class PodCounter {
  /** Tells counters apart in cache keys. It never affects the order of nodes. */
  readonly serial = ++lastSerial;
  readonly nodes = new Map<NodeState, number>();
  total = 0;
  readonly #sums = new Map<string, DomainCounts>();

  add(nodeState: NodeState, change: number): void {
    addTo(this.nodes, nodeState, change);
    this.total += change;
    for (const sum of this.#sums.values()) sum.add(nodeState, change);
  }

  by(key: string, scope?: NodeScope): DomainCounts {
    const id = scope ? `${key} ${scope.id}` : key;
    const known = this.#sums.get(id);
    if (known) return known;
    const sum = new DomainCounts(key, scope);
    for (const [nodeState, count] of this.nodes) sum.add(nodeState, count);
    this.#sums.set(id, sum);
    return sum;
  }

  /** Call this when nodes' labels have changed. */
  forgetSums(): void {
    this.#sums.clear();
  }
}

/** Pseudo-labels by which a query can be indexed. No real label can have these keys. */
export const BY_APP = '#app';
export const BY_GANG = '#gang';

/** Selects placed pods. Queries with the same id share one counter. */
export interface PodQuery {
  readonly id: string;
  readonly anchors: readonly Anchor[];
  matches(pod: PlacementPod): boolean;
}

/** The counters that rules have asked for. Placing a pod updates only the counters that it may match. */
export interface PodCounters {
  counter(query: PodQuery): PodCounter;
  record(pod: PlacementPod, nodeState: NodeState, sign: 1 | -1): void;
  readonly counters: ReadonlyMap<string, PodCounter>;
}

function labelOf(pod: PlacementPod, key: string): string | undefined {
  if (key === BY_APP) return pod.app;
  return key === BY_GANG ? gangOf(pod) : own(pod.labels, key);
}

export function createPodCounters(placed: ReadonlyMap<string, PlacedPod>): PodCounters {
  const counters = new Map<string, PodCounter>();
  const queries = createSelectorIndex<{ query: PodQuery; counter: PodCounter }>();
  /** Only for the label keys that some query is anchored by. */
  const podsByLabel = new Map<string, Map<string, Set<PlacementPod>>>();

  function indexBy(key: string): Map<string, Set<PlacementPod>> {
    const byValue = new Map<string, Set<PlacementPod>>();
    for (const { pod } of placed.values()) {
      const value = labelOf(pod, key);
      if (value !== undefined) addToGroup(byValue, value, pod);
    }
    return byValue;
  }

  function candidates(anchor: Anchor | undefined): PlacementPod[] {
    if (anchor === undefined) return Array.from(placed.values(), ({ pod }) => pod);
    const byValue = getOrAdd(podsByLabel, anchor.key, () => indexBy(anchor.key));
    return [...new Set(anchor.values)].flatMap((value) => [...(byValue.get(value) ?? [])]);
  }

  function start(query: PodQuery): PodCounter {
    const counter = new PodCounter();
    for (const pod of candidates(queries.add({ query, counter }, query.anchors))) {
      const nodeState = placed.get(pod.uid)?.nodeState;
      if (nodeState && query.matches(pod)) counter.add(nodeState, 1);
    }
    return counter;
  }

  return {
    counters,
    counter: (query) => getOrAdd(counters, query.id, () => start(query)),
    record(pod, nodeState, sign) {
      if (counters.size === 0) return;
      for (const [key, byValue] of podsByLabel) {
        const value = labelOf(pod, key);
        if (value !== undefined) (sign > 0 ? addToGroup : removeFromGroup)(byValue, value, pod);
      }
      queries.forEachCandidate(
        (key) => labelOf(pod, key),
        ({ query, counter }) => {
          if (query.matches(pod)) counter.add(nodeState, sign);
        },
      );
    },
  };
}

import { own } from '../../../model/resources/metadata.ts';
import { addTo, type NodeState } from './node-state.ts';

/** The nodes whose pods count. */
export interface NodeScope {
  readonly id: string;
  includes(nodeState: NodeState): boolean;
}

/** A tally summed over the nodes that share each value of one label. */
export class DomainCounts {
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

  /** The count in the host's domain. Undefined when the host lacks the label. */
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

/** How many pods of some description are on each host, kept current as they come and go. */
export class PodCounter {
  /** Tells tallies apart in cache keys. It never orders anything. */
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

  /** For when nodes' labels have changed. */
  forgetSums(): void {
    this.#sums.clear();
  }
}

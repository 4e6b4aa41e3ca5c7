import type { NodeState } from '../state/node-state.ts';

/** The usual ratio of memory to CPU. Any value is correct; a typical one prunes best. */
const BYTES_PER_MILLI_CPU = 4 * 1024 * 1024;

/** What a node has free or a pod needs, in the dimensions that a ranking can search by. */
export interface Capacity {
  cpu: number;
  memory: number;
  /** One more resource, such as GPUs. */
  other: number;
  /** The lesser of CPU and memory. It prunes a subtree in which some nodes lack CPU and the rest lack memory. */
  both: number;
}

/** The exact test of a node, since a Capacity has only some of the resources. */
export type FitTest = (nodeState: NodeState) => boolean;

export function capacityOf(cpu: number, memory: number, other: number): Capacity {
  return { cpu, memory, other, both: Math.min(cpu, memory / BYTES_PER_MILLI_CPU) };
}

function covers(free: Capacity, need: Capacity): boolean {
  return free.cpu >= need.cpu && free.memory >= need.memory && free.other >= need.other && free.both >= need.both;
}

/** A node's entry in a ranking. Remove it from the ranking before changing it. */
export class RankedNode {
  readonly nodeState: NodeState;
  readonly name: string;
  /** More comes first. */
  points = 0;
  /** Among equal points, less comes first. */
  cost = 0;
  free = capacityOf(0, 0, 0);
  left: RankedNode | undefined = undefined;
  right: RankedNode | undefined = undefined;
  /** The most free capacity in each dimension, over this entry's subtree. */
  readonly maxFree = capacityOf(0, 0, 0);
  /** The treap's priority. It keeps the tree balanced, and never affects which node is chosen. */
  readonly weight: number;

  constructor(nodeState: NodeState, serial: number) {
    this.nodeState = nodeState;
    this.name = nodeState.node.name;
    const mixed = Math.imul(serial ^ (serial >>> 7), 0x9e3779b1);
    this.weight = Math.imul(mixed ^ (mixed >>> 15), 0x85ebca6b) >> 2;
  }
}

/** The tie-break among equal points. */
export function isCheaper(a: RankedNode, b: RankedNode): boolean {
  return a.cost === b.cost ? a.name < b.name : a.cost < b.cost;
}

function precedes(a: RankedNode, b: RankedNode): boolean {
  return a.points === b.points ? isCheaper(a, b) : a.points > b.points;
}

function summarise(entry: RankedNode): RankedNode {
  const { free, maxFree } = entry;
  const left = entry.left?.maxFree ?? free;
  const right = entry.right?.maxFree ?? free;
  maxFree.cpu = Math.max(free.cpu, left.cpu, right.cpu);
  maxFree.memory = Math.max(free.memory, left.memory, right.memory);
  maxFree.other = Math.max(free.other, left.other, right.other);
  maxFree.both = Math.max(free.both, left.both, right.both);
  return entry;
}

function insert(root: RankedNode | undefined, entry: RankedNode): RankedNode {
  if (root === undefined) return summarise(entry);
  if (precedes(entry, root)) {
    const child = insert(root.left, entry);
    root.left = child.weight > root.weight ? child.right : child;
    if (root.left === child) return summarise(root);
    child.right = summarise(root);
    return summarise(child);
  }
  const child = insert(root.right, entry);
  root.right = child.weight > root.weight ? child.left : child;
  if (root.right === child) return summarise(root);
  child.left = summarise(root);
  return summarise(child);
}

function join(left: RankedNode | undefined, right: RankedNode | undefined): RankedNode | undefined {
  if (left === undefined || right === undefined) return left ?? right;
  if (left.weight > right.weight) {
    left.right = join(left.right, right);
    return summarise(left);
  }
  right.left = join(left, right.left);
  return summarise(right);
}

function remove(root: RankedNode | undefined, entry: RankedNode): RankedNode | undefined {
  if (root === undefined || root === entry) return join(root?.left, root?.right);
  if (precedes(entry, root)) root.left = remove(root.left, entry);
  else root.right = remove(root.right, entry);
  return summarise(root);
}

function search(root: RankedNode | undefined, need: Capacity, fits: FitTest): RankedNode | undefined {
  if (root === undefined || !covers(root.maxFree, need)) return undefined;
  return (
    search(root.left, need, fits) ??
    (covers(root.free, need) && fits(root.nodeState) ? root : search(root.right, need, fits))
  );
}

/** Nodes, best first, in a treap. Each subtree knows its most free capacity, so a search can skip those too full. */
export class Ranking {
  #root: RankedNode | undefined;
  #head: RankedNode | undefined;

  add(entry: RankedNode): void {
    entry.left = undefined;
    entry.right = undefined;
    this.#root = insert(this.#root, entry);
    this.#head = undefined;
  }

  /** Does nothing if the entry is not in the ranking. */
  remove(entry: RankedNode): void {
    this.#root = remove(this.#root, entry);
    this.#head = undefined;
  }

  /** The best entry, whatever its free capacity. */
  head(): RankedNode | undefined {
    if (this.#head === undefined) for (let entry = this.#root; entry; entry = entry.left) this.#head = entry;
    return this.#head;
  }

  /** The best entry that has `need` free and that `fits` accepts. */
  first(need: Capacity, fits: FitTest): RankedNode | undefined {
    return search(this.#root, need, fits);
  }
}

import type { Host } from '../state/node-state.ts';

/** The usual ratio of memory to CPU. Any value is correct; a typical one prunes best. */
const BYTES_PER_MILLI_CPU = 4 * 1024 * 1024;

/** What a host has free or a pod needs, in the dimensions that a ranking can search by. */
export interface Room {
  cpu: number;
  memory: number;
  /** One more resource, such as GPUs. */
  other: number;
  /** The lesser of CPU and memory. Without it, hosts out of CPU mixed with hosts out of memory would look roomy. */
  both: number;
}

export function roomOf(cpu: number, memory: number, other: number): Room {
  return { cpu, memory, other, both: Math.min(cpu, memory / BYTES_PER_MILLI_CPU) };
}

function covers(room: Room, need: Room): boolean {
  return room.cpu >= need.cpu && room.memory >= need.memory && room.other >= need.other && room.both >= need.both;
}

/** A host's place in a ranking. Change it only while it is out. */
export class Entry {
  readonly host: Host;
  readonly name: string;
  /** More comes first. */
  points = 0;
  /** Among equal points, less comes first. */
  cost = 0;
  room = roomOf(0, 0, 0);
  left: Entry | undefined = undefined;
  right: Entry | undefined = undefined;
  /** The most room in each dimension at or below this entry. */
  readonly most = roomOf(0, 0, 0);
  /** Keeps the tree balanced, and has no effect on any answer. */
  readonly weight: number;

  constructor(host: Host, serial: number) {
    this.host = host;
    this.name = host.node.name;
    const mixed = Math.imul(serial ^ (serial >>> 7), 0x9e3779b1);
    this.weight = Math.imul(mixed ^ (mixed >>> 15), 0x85ebca6b) >> 2;
  }
}

/** The tie-break among equal points. */
export function isCheaper(a: Entry, b: Entry): boolean {
  return a.cost === b.cost ? a.name < b.name : a.cost < b.cost;
}

function precedes(a: Entry, b: Entry): boolean {
  return a.points === b.points ? isCheaper(a, b) : a.points > b.points;
}

function summarise(entry: Entry): Entry {
  const { room, most } = entry;
  const left = entry.left?.most ?? room;
  const right = entry.right?.most ?? room;
  most.cpu = Math.max(room.cpu, left.cpu, right.cpu);
  most.memory = Math.max(room.memory, left.memory, right.memory);
  most.other = Math.max(room.other, left.other, right.other);
  most.both = Math.max(room.both, left.both, right.both);
  return entry;
}

function insert(root: Entry | undefined, entry: Entry): Entry {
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

function join(left: Entry | undefined, right: Entry | undefined): Entry | undefined {
  if (left === undefined || right === undefined) return left ?? right;
  if (left.weight > right.weight) {
    left.right = join(left.right, right);
    return summarise(left);
  }
  right.left = join(left, right.left);
  return summarise(right);
}

function remove(root: Entry | undefined, entry: Entry): Entry | undefined {
  if (root === undefined || root === entry) return join(root?.left, root?.right);
  if (precedes(entry, root)) root.left = remove(root.left, entry);
  else root.right = remove(root.right, entry);
  return summarise(root);
}

function search(root: Entry | undefined, need: Room, fits: (host: Host) => boolean): Entry | undefined {
  if (root === undefined || !covers(root.most, need)) return undefined;
  return (
    search(root.left, need, fits) ??
    (covers(root.room, need) && fits(root.host) ? root : search(root.right, need, fits))
  );
}

/** Hosts in order of merit: a treap whose subtrees know their most room, so a search skips those with too little. */
export class Ranking {
  #root: Entry | undefined;
  #head: Entry | undefined;

  add(entry: Entry): void {
    entry.left = undefined;
    entry.right = undefined;
    this.#root = insert(this.#root, entry);
    this.#head = undefined;
  }

  /** Does nothing for an entry that is out. */
  remove(entry: Entry): void {
    this.#root = remove(this.#root, entry);
    this.#head = undefined;
  }

  /** The best entry, whatever its room. */
  head(): Entry | undefined {
    if (this.#head === undefined) for (let entry = this.#root; entry; entry = entry.left) this.#head = entry;
    return this.#head;
  }

  /** The best entry that has the room and that `fits`. */
  first(need: Room, fits: (host: Host) => boolean): Entry | undefined {
    return search(this.#root, need, fits);
  }
}

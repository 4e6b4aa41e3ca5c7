import sortedBtree from 'sorted-btree';

/** The package is CommonJS. Node gives its exports as the default import, while Vitest gives the class itself. */
const BTree = sortedBtree.default ?? sortedBtree;

/** A map in order of key. `clone` takes constant time, since the two copies share what neither has changed. */
export type SortedMap<Value> = InstanceType<typeof BTree<string, Value>>;

export function createSortedMap<Value>(): SortedMap<Value> {
  return new BTree<string, Value>(undefined, (a, b) => (a < b ? -1 : a === b ? 0 : 1));
}

/** The entries whose keys start with `prefix` and sort after `after`. Do not change the map while reading them. */
export function* rangeOf<Value>(map: SortedMap<Value>, prefix: string, after = ''): Generator<[string, Value]> {
  for (const entry of map.entries(after > prefix ? after : prefix)) {
    if (!entry[0].startsWith(prefix)) return;
    if (entry[0] !== after) yield entry;
  }
}

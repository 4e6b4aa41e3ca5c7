import { createHash } from 'node:crypto';

export interface Random {
  /** A whole number from 0 up to, but without, `limit`. */
  below(limit: number): number;
  pick<Item>(items: readonly Item[]): Item;
  shuffled<Item>(items: readonly Item[]): Item[];
}

/** Each `purpose` has a stream of its own, so the load's draws cannot shift the schedule's. */
export function createRandom(seed: number, purpose: string): Random {
  let draws = 0;
  const next = (): number => createHash('sha256').update(`${seed} ${purpose} ${draws++}`).digest().readUInt32BE();
  return {
    below: (limit) => next() % limit,
    pick: <Item>(items: readonly Item[]) => items[next() % items.length] as Item,
    shuffled: (items) =>
      items
        .map((item) => ({ item, rank: next() }))
        .sort((left, right) => left.rank - right.rank)
        .map(({ item }) => item),
  };
}

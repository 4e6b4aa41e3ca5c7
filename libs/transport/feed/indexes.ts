import { addToGroup, getOrAdd, removeFromGroup } from '../../basics/collections/maps.ts';
import type { Informer } from './informer.ts';

export type Indexable<Item> = Pick<Informer<Item>, 'items' | 'onChange'>;

/**
 * Returns a function that gives the keys of an informer's items that have a term, without a scan. An informer is indexed
 * at its first look-up and from then on, so one that nobody asks about costs nothing.
 */
export function defineIndex<Item, Term>(
  termsOf: (item: Item, key: string) => Iterable<Term>,
): (source: Indexable<Item>, term: Term) => string[] {
  const indexes = new WeakMap<object, Map<Term, Set<string>>>();

  function build({ items, onChange }: Indexable<Item>): Map<Term, Set<string>> {
    const keysByTerm = new Map<Term, Set<string>>();
    function update(key: string, next: Item | undefined, previous?: Item): void {
      if (previous) for (const term of termsOf(previous, key)) removeFromGroup(keysByTerm, term, key);
      if (next) for (const term of termsOf(next, key)) addToGroup(keysByTerm, term, key);
    }
    for (const [key, item] of items) update(key, item);
    onChange(update);
    return keysByTerm;
  }

  return (source, term) => [...(getOrAdd(indexes, source.items, () => build(source)).get(term) ?? [])];
}

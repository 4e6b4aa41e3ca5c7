import type { AnyObject } from '../libs/model/resources/kinds.ts';
import { keyOf, metaOf } from '../libs/model/resources/metadata.ts';

/** "node-2" comes before "node-10". */
export const compareNames = new Intl.Collator('en', { numeric: true }).compare;

export const keyOfObject = (object: AnyObject): string => keyOf(metaOf(object));

export function newestFirst(a: AnyObject, b: AnyObject): number {
  return metaOf(b).creationTimestamp.localeCompare(metaOf(a).creationTimestamp);
}

export const formatNumber = new Intl.NumberFormat('en', { maximumFractionDigits: 2 }).format;

export const countOf = (count: number, noun: string): string =>
  `${formatNumber(count)} ${noun}${count === 1 ? '' : 's'}`;

export const formatPercent = (share: number): string => `${Math.round(100 * share)}%`;

export const sumOf = <Item>(items: readonly Item[], amount: (item: Item) => number): number =>
  items.reduce((sum, item) => sum + amount(item), 0);

export function groupBy<Item>(items: readonly Item[], keyOfItem: (item: Item) => string): Map<string, Item[]> {
  const groups = new Map<string, Item[]>();
  for (const item of items) {
    const key = keyOfItem(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key)?.push(item);
  }
  return groups;
}

import type { LabelSelector } from '../../../gen/berth/v1/meta_pb.ts';
import { addToGroup, getOrAdd, removeFromGroup } from '../../basics/collections/maps.ts';

/** A label that every object matching a selector must have, with one of these values. */
export interface Anchor {
  readonly key: string;
  readonly values: readonly string[];
}

export function anchorsOf(selector: LabelSelector | undefined): Anchor[] {
  if (selector === undefined) return [];
  return [
    ...Object.entries(selector.matchLabels).map(([key, value]) => ({ key, values: [value] })),
    ...selector.matchExpressions.filter(({ operator }) => operator === 'In'),
  ];
}

/** Finds the few selectors that might match a pod, without trying them all. */
export interface SelectorIndex<Item> {
  /** Indexes the item under whichever of its anchors has the fewest items, and returns that anchor. */
  add(item: Item, anchors: readonly Anchor[]): Anchor | undefined;
  remove(item: Item, anchor: Anchor | undefined): void;
  forEachCandidate(labelOf: (key: string) => string | undefined, visit: (item: Item) => void): void;
}

export function createSelectorIndex<Item>(): SelectorIndex<Item> {
  const anchored = new Map<string, Map<string, Set<Item>>>();
  const unanchored = new Set<Item>();
  const crowding = ({ key, values }: Anchor): number =>
    values.reduce((sum, value) => sum + (anchored.get(key)?.get(value)?.size ?? 0), 0);

  return {
    add(item, anchors) {
      const [anchor] = anchors.toSorted((a, b) => crowding(a) - crowding(b));
      if (anchor === undefined) unanchored.add(item);
      else {
        const byValue = getOrAdd(anchored, anchor.key, () => new Map());
        for (const value of anchor.values) addToGroup(byValue, value, item);
      }
      return anchor;
    },
    remove(item, anchor) {
      unanchored.delete(item);
      const byValue = anchor && anchored.get(anchor.key);
      if (!byValue) return;
      for (const value of anchor.values) removeFromGroup(byValue, value, item);
      if (byValue.size === 0) anchored.delete(anchor.key);
    },
    forEachCandidate(labelOf, visit) {
      for (const item of unanchored) visit(item);
      for (const [key, byValue] of anchored) {
        const value = labelOf(key);
        if (value !== undefined) byValue.get(value)?.forEach(visit);
      }
    },
  };
}

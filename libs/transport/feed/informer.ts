import type { FeedFollower, FeedSink } from './feed-follower.ts';
import type { FeedEntry } from './feed-source.ts';
import { createListeners, type Listeners } from './listeners.ts';

/** A feed held in memory, decoded. Its items are shared, so never change one in place. */
export interface Informer<Item> extends FeedFollower {
  readonly items: ReadonlyMap<string, Item>;
  readonly onChange: Listeners<Item>['add'];
}

export function createInformer<Item>(
  follow: (sink: FeedSink) => FeedFollower,
  decode: (entry: FeedEntry) => Item,
): Informer<Item> {
  const items = new Map<string, Item>();
  const revisions = new Map<string, bigint>();
  const listeners = createListeners<Item>();

  const follower = follow((entries, whole) => {
    const before = new Map<string, Item | undefined>();
    const change = (key: string, entry: FeedEntry | undefined): void => {
      if (!before.has(key)) before.set(key, items.get(key));
      if (entry === undefined) {
        items.delete(key);
        revisions.delete(key);
      } else {
        items.set(key, decode(entry));
        revisions.set(key, entry.revision);
      }
    };
    if (whole) {
      const kept = new Set(entries.map((entry) => entry.key));
      for (const key of items.keys()) if (!kept.has(key)) change(key, undefined);
    }
    for (const entry of entries) {
      if (entry.deleted) change(entry.key, undefined);
      else if (revisions.get(entry.key) !== entry.revision) change(entry.key, entry);
    }
    // Listeners run last, so that they never see half of a transaction.
    for (const [key, previous] of before) {
      if (items.get(key) !== previous) listeners.notify(key, items.get(key), previous);
    }
  });

  return { ...follower, items, onChange: listeners.add };
}

import { addToGroup, removeFromGroup } from '../../../libs/basics/collections/maps.ts';
import type { AnyObject } from '../../../libs/model/resources/kinds.ts';
import { controllerOf, metaOf } from '../../../libs/model/resources/metadata.ts';
import type { Informer } from '../../../libs/transport/feed/informer.ts';

/** Returns a function that gives the informer's objects whose controlling owner is `owner`, without a scan. */
export function indexByOwner<Item extends AnyObject>(
  informer: Informer<Item>,
  signal: AbortSignal,
): (owner: AnyObject) => Item[] {
  const keysByOwner = new Map<string, Set<string>>();
  function update(key: string, next?: Item, previous?: Item): void {
    const [from, to] = [previous, next].map((object) => object && controllerOf(metaOf(object))?.uid);
    if (from) removeFromGroup(keysByOwner, from, key);
    if (to) addToGroup(keysByOwner, to, key);
  }
  for (const [key, object] of informer.items) update(key, object);
  informer.onChange(update, signal);
  return (owner) => [...(keysByOwner.get(metaOf(owner).uid) ?? [])].flatMap((key) => informer.items.get(key) ?? []);
}

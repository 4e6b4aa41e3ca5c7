import { addToGroup, getOrAdd, removeFromGroup } from '../../../libs/basics/collections/maps.ts';
import { definitionOf } from '../../../libs/decisions/kinds/definitions.ts';
import type { DeletionRequest } from '../../../libs/decisions/kinds/requests.ts';
import type { AnyObject, Kind, ObjectOf } from '../../../libs/model/resources/kinds.ts';
import type { Informer } from '../../../libs/transport/feed/informer.ts';
import type { Cache } from '../../../libs/transport/manager/term.ts';
import type { Store } from '../../../libs/transport/store/store.ts';

/** Finds stored objects by the `indexTerms` of their kind, so that a check of one object scans no collection. */
export type FindObjects = DeletionRequest['find'];

/** A kind is followed and indexed from its first use, and is caught up at every call. */
export function createIndexes(
  store: Store,
  follow: <Followed extends Cache>(cache: Followed) => Followed,
): FindObjects {
  const indexes = new Map<Kind, { informer: Informer<AnyObject>; keysByTerm: Map<string, Set<string>> }>();

  function startIndex(kind: Kind) {
    const termsOf = (object: AnyObject | undefined): readonly string[] =>
      (object && definitionOf(kind).indexTerms?.(object)) ?? [];
    const informer = store.informer(kind);
    const keysByTerm = new Map<string, Set<string>>();
    informer.onChange((key, next, previous) => {
      for (const term of termsOf(previous)) removeFromGroup(keysByTerm, term, key);
      for (const term of termsOf(next)) addToGroup(keysByTerm, term, key);
    });
    return { informer: follow(informer), keysByTerm };
  }

  return async <Of extends Kind>(kind: Of, terms: readonly string[]) => {
    const { informer, keysByTerm } = getOrAdd(indexes, kind, () => startIndex(kind));
    await informer.catchUp();
    const keys = new Set(terms.flatMap((term) => [...(keysByTerm.get(term) ?? [])]));
    return [...keys].sort().map((key) => informer.items.get(key) as ObjectOf<Of>);
  };
}

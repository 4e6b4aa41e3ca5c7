import { definitionOf } from '../../../libs/decisions/kinds/definitions.ts';
import type { DeletionRequest } from '../../../libs/decisions/kinds/requests.ts';
import { type AnyObject, type Kind, kindOf, type ObjectOf } from '../../../libs/model/resources/kinds.ts';
import { defineIndex } from '../../../libs/transport/feed/indexes.ts';
import type { ApiCaches } from './reads/cache/caches.ts';

/** Finds stored objects by the `indexTerms` of their kind, so that a check of one object scans no collection. */
export type FindObjects = DeletionRequest['find'];

const keysByTerm = defineIndex((object: AnyObject) => definitionOf(kindOf(object)).indexTerms?.(object) ?? []);

/** A kind is followed and indexed from its first use, and is caught up at every call. */
export function findIn(caches: ApiCaches): FindObjects {
  return async <Of extends Kind>(kind: Of, terms: readonly string[]) => {
    const informer = await caches.informer(kind);
    const keys = new Set(terms.flatMap((term) => keysByTerm(informer, term)));
    return [...keys].sort().map((key) => informer.items.get(key) as ObjectOf<Of>);
  };
}

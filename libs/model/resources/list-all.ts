import { decodeObject } from '../../transport/store/objects.ts';
import { pagesOf } from '../../transport/store/pages.ts';
import type { Store } from '../../transport/store/store.ts';
import type { Kind, ObjectOf } from './kinds.ts';

/** Every object of any kind but Pod whose key starts with `prefix`. */
export async function listAll<Of extends Kind>(store: Store, kind: Of, prefix = ''): Promise<ObjectOf<Of>[]> {
  const objects: ObjectOf<Of>[] = [];
  for await (const entries of pagesOf(store, { collection: kind.collection, prefix, limit: 5_000 })) {
    for (const entry of entries) objects.push(decodeObject(kind, entry));
  }
  return objects;
}

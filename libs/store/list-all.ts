import type { Kind, ObjectOf } from '../resources/kinds.ts';
import { decodeObject } from './operations.ts';
import type { Store } from './store.ts';

/** Every object of any kind but Pod whose key starts with `prefix`. */
export async function listAll<Of extends Kind>(store: Store, kind: Of, prefix = ''): Promise<ObjectOf<Of>[]> {
  const objects: ObjectOf<Of>[] = [];
  for (let after: string | undefined = ''; after !== undefined; ) {
    const { entries, more } = await store.list({ collection: kind.collection, prefix, after, limit: 5_000 });
    for (const entry of entries) objects.push(decodeObject(kind, entry));
    after = more ? entries.at(-1)?.key : undefined;
  }
  return objects;
}

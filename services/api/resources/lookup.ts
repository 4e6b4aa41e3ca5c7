import { addToGroup } from '../../../libs/basics/collections/maps.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { storageOf } from '../../../libs/decisions/kinds/definitions.ts';
import type { Stored } from '../../../libs/decisions/kinds/kind-storage.ts';
import { DEFAULT_NAMESPACE, type Kind, requireKind } from '../../../libs/model/resources/kinds.ts';
import { keyOf, splitKey } from '../../../libs/model/resources/metadata.ts';
import type { Store } from '../../../libs/transport/store/store.ts';

/** Where an object is, or would be, in the store. */
export interface Located {
  readonly kind: Kind;
  readonly key: string;
}

export function locate(kind: Kind, { namespace, name }: { namespace: string; name: string }): Located {
  return { kind, key: keyOf({ namespace: kind.namespaced ? namespace || DEFAULT_NAMESPACE : '', name }) };
}

export function locateName({ kind = '', namespace = '', name = '' } = {}): Located {
  return locate(requireKind(kind), { namespace, name });
}

export function describeLocated({ kind, key }: Located): string {
  const { namespace, name } = splitKey(key);
  return `${kind.name} ${JSON.stringify(name)}${namespace && ` in namespace ${namespace}`}`;
}

export const notFound = (located: Located): BerthError =>
  new BerthError('NotFound', `there is no ${describeLocated(located)}`);

/** Reads from the store, never from a cache. One answer for each object asked for, in order. */
export async function lookUp(store: Store, wanted: readonly Located[]): Promise<(Stored | undefined)[]> {
  const keysByKind = new Map<Kind, Set<string>>();
  for (const { kind, key } of wanted) addToGroup(keysByKind, kind, key);
  const reads = [...keysByKind].map(async ([kind, [...keys]]) => {
    const found = await storageOf(kind).read(store, keys);
    return [kind, new Map(keys.map((key, index) => [key, found[index]]))] as const;
  });
  const foundByKind = new Map(await Promise.all(reads));
  return wanted.map(({ kind, key }) => foundByKind.get(kind)?.get(key));
}

import { definitionOf } from '../../../libs/decisions/kinds/definitions.ts';
import { type AnyObject, type Kind, kinds } from '../../../libs/model/resources/kinds.ts';
import { splitKey } from '../../../libs/model/resources/metadata.ts';
import { reaches } from '../../../libs/model/tenants/namespaces.ts';
import type { Api } from '../context.ts';
import { type Caller, deny } from './credentials.ts';

/** Whether a caller may know of an object. `object` is called only when the key does not decide, since it may be costly. */
type Visibility = (key: string, object: () => AnyObject) => boolean;

/**
 * Narrows a read that `authorize` has allowed to the objects that are the tenant's. Other callers see all of them. The
 * filter follows changes to namespaces, so it stays right for as long as a watch lasts.
 */
export async function visibilityFor({ caches }: Pick<Api, 'caches'>, caller: Caller, kind: Kind): Promise<Visibility> {
  const { scope } = caller;
  if (scope === undefined) return () => true;
  const { roles, sharedWith, visibleTo } = definitionOf(kind);
  if (roles === undefined) deny(`only an administrator may read ${kind.collection}`);
  const namespaces = await caches.informer(kinds.Namespace);
  const isReached = (name: string): boolean => reaches(scope, namespaces.items.get(name));
  if (kind.namespaced) return (key) => isReached(splitKey(key).namespace);
  if (sharedWith) return (_key, read) => sharedWith(read()).some((name) => name === '*' || isReached(name));
  return (_key, read) => visibleTo?.(read(), scope) ?? true;
}

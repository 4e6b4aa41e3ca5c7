import type { Namespace } from '../../../gen/berth/v1/cluster_pb.ts';
import type { TenantScope } from '../../../gen/berth/v1/token_service_pb.ts';
import type { TenantView } from '../../../libs/decisions/kinds/definition.ts';
import { definitionOf } from '../../../libs/decisions/kinds/definitions.ts';
import { type AnyObject, type Kind, kinds } from '../../../libs/model/resources/kinds.ts';
import { metaOf, splitKey } from '../../../libs/model/resources/metadata.ts';
import { ownerOf } from '../../../libs/model/tenants/namespaces.ts';
import { grantedRoles, readPlans } from '../../../libs/model/tenants/plans.ts';
import type { Store } from '../../../libs/transport/store/store.ts';
import type { ApiCaches } from '../resources/reads/cache/caches.ts';
import type { Caller } from './credentials.ts';
import { deny } from './credentials.ts';

/** Goes by the stored owner, never by the name. */
export function reaches({ tenant, namespaces }: TenantScope, namespace: Namespace | undefined): namespace is Namespace {
  if (namespace === undefined || ownerOf(namespace) !== tenant) return false;
  return namespaces.length === 0 || namespaces.includes(metaOf(namespace).name);
}

/** Whether a caller may know of an object. The object is put together only if its key does not settle that. */
type Visibility = (key: string, object: () => AnyObject) => boolean;

/** For a kind that the caller may read. It follows the namespaces, so it stays true for the length of a watch. */
export async function visibilityFor(
  api: { readonly store: Store; readonly caches: ApiCaches },
  caller: Caller,
  kind: Kind,
): Promise<Visibility> {
  const { scope } = caller;
  if (scope === undefined) return () => true;
  const { roles, visibleTo } = definitionOf(kind);
  const role = roles?.read ?? deny(`only an administrator may read ${kind.collection}`);
  const [namespaces, plans] = await Promise.all([api.caches.informer(kinds.Namespace), readPlans(api.store)]);
  const isOpen = (name: string): boolean => {
    const namespace = namespaces.items.get(name);
    if (!reaches(scope, namespace)) return false;
    return role === 'view' || role === 'base' || grantedRoles(plans, namespace).includes(role);
  };
  const tenant: TenantView = {
    name: scope.tenant,
    reaches: (namespace) => (typeof namespace === 'string' ? isOpen(namespace) : reaches(scope, namespace)),
  };
  return (key, read) => (kind.namespaced ? isOpen(splitKey(key).namespace) : (visibleTo?.(read(), tenant) ?? true));
}

import type { Namespace } from '../../../gen/berth/v1/cluster_pb.ts';
import type { TenantScope } from '../../../gen/berth/v1/token_service_pb.ts';
import type { TenantView } from '../../../libs/decisions/kinds/definition.ts';
import { definitionOf } from '../../../libs/decisions/kinds/definitions.ts';
import { type AnyObject, type Kind, kinds } from '../../../libs/model/resources/kinds.ts';
import { metaOf, splitKey } from '../../../libs/model/resources/metadata.ts';
import { ownerOf } from '../../../libs/model/tenants/namespaces.ts';
import { grantedRoles, readPlans } from '../../../libs/model/tenants/plans.ts';
import type { Role } from '../../../libs/model/tenants/roles.ts';
import type { Store } from '../../../libs/transport/store/store.ts';
import type { ApiCaches } from '../resources/reads/cache/caches.ts';
import { type Caller, deny } from './credentials.ts';

/** True if the tenant owns the namespace and the token covers it. This goes by the stored owner, never by the name. */
export function reaches({ tenant, namespaces }: TenantScope, namespace: Namespace | undefined): namespace is Namespace {
  if (namespace === undefined || ownerOf(namespace) !== tenant) return false;
  return namespaces.length === 0 || namespaces.includes(metaOf(namespace).name);
}

/** An owner has these roles in each of its namespaces. The others depend on the namespace's plan or grant. */
export const isOwnersRole = (role: Role): boolean => role === 'view' || role === 'base';

/** Whether a caller may know of an object. `object` is called only when the key does not decide, since it may be costly. */
type Visibility = (key: string, object: () => AnyObject) => boolean;

/**
 * Narrows a read that `authorize` has allowed to the objects that are the tenant's. Other callers see all of them. The
 * filter follows changes to namespaces, so it stays right for as long as a watch lasts.
 */
export async function visibilityFor(
  api: { readonly store: Store; readonly caches: ApiCaches },
  caller: Caller,
  kind: Kind,
): Promise<Visibility> {
  const { scope } = caller;
  if (scope === undefined) return () => true;
  const { roles, visibleTo } = definitionOf(kind);
  const role = roles?.read ?? deny(`only an administrator may read ${kind.collection}`);
  const namespaces = await api.caches.informer(kinds.Namespace);
  const plans = isOwnersRole(role) ? undefined : await readPlans(api.store);
  const isOpen = (name: string): boolean => {
    const namespace = namespaces.items.get(name);
    return reaches(scope, namespace) && (plans === undefined || grantedRoles(plans, namespace).includes(role));
  };
  const tenant: TenantView = {
    name: scope.tenant,
    reaches: (namespace) => (typeof namespace === 'string' ? isOpen(namespace) : reaches(scope, namespace)),
  };
  return (key, read) => (kind.namespaced ? isOpen(splitKey(key).namespace) : (visibleTo?.(read(), tenant) ?? true));
}

import { isMessage } from '@bufbuild/protobuf';
import type { Namespace } from '../../../gen/berth/v1/cluster_pb.ts';
import type { TenantScope } from '../../../gen/berth/v1/token_service_pb.ts';
import { quote } from '../../../libs/basics/text/wording.ts';
import { type AnyObject, DEFAULT_NAMESPACE, type Kind, kinds } from '../../../libs/model/resources/kinds.ts';
import { metaOf, splitKey } from '../../../libs/model/resources/metadata.ts';
import { ownerOf } from '../../../libs/model/tenants/namespaces.ts';
import { grantedRoles, isOfferedTo } from '../../../libs/model/tenants/plans.ts';
import type { Role } from '../../../libs/model/tenants/roles.ts';
import type { Api } from '../context.ts';
import { readPlans } from '../resources/tenancy/plan-checks.ts';
import { type Caller, deny } from './credentials.ts';
import { roleFor } from './kind-roles.ts';

/** Goes by the stored owner, never by the name. */
export function reaches({ tenant, namespaces }: TenantScope, namespace: Namespace | undefined): namespace is Namespace {
  if (namespace === undefined || ownerOf(namespace) !== tenant) return false;
  return namespaces.length === 0 || namespaces.includes(metaOf(namespace).name);
}

/** The same words for another tenant's namespace as for a missing one. */
export function denyNamespace({ tenant }: TenantScope, name: string): never {
  const advice = name === DEFAULT_NAMESPACE ? '; choose one with -n or BERTH_NAMESPACE' : '';
  return deny(`this token of tenant ${tenant} reaches no namespace ${quote(name)}${advice}`);
}

export function requireInToken({ roles }: TenantScope, role: Role): void {
  if (role === 'view' || roles.length === 0 || roles.includes(role)) return;
  deny(`this needs the role ${role}, and the token has only ${roles.join(', ')}`);
}

/** Throws unless the token has the role, and the namespace grants it. */
export async function requireRoleIn(
  { store }: Pick<Api, 'store'>,
  scope: TenantScope,
  namespace: Namespace,
  role: Role,
): Promise<void> {
  requireInToken(scope, role);
  if (role === 'view' || role === 'base' || grantedRoles(await readPlans(store), namespace).includes(role)) return;
  deny(`this needs the role ${role}, which namespace ${metaOf(namespace).name} does not grant; ask an administrator`);
}

/** Throws unless the caller is an administrator, or a tenant with the role in that namespace. Reads the store afresh. */
export async function authorize(api: Pick<Api, 'store'>, caller: Caller, name: string, role: Role): Promise<void> {
  if (caller.role === 'admin') return;
  const scope = caller.scope ?? deny("this needs an administrator's or a tenant's token");
  const namespace = await api.store.getObject(kinds.Namespace, name || DEFAULT_NAMESPACE);
  if (!reaches(scope, namespace)) denyNamespace(scope, name || DEFAULT_NAMESPACE);
  await requireRoleIn(api, scope, namespace, role);
}

/** Whether a caller may know of an object. The object is put together only if its key does not settle that. */
type Visibility = (key: string, object: () => AnyObject) => boolean;

/** For a kind that the caller may read. It follows the namespaces, so it stays true for the length of a watch. */
export async function visibilityFor(
  api: Pick<Api, 'store' | 'views'>,
  caller: Caller,
  kind: Kind,
): Promise<Visibility> {
  const { scope } = caller;
  if (scope === undefined) return () => true;
  const role = roleFor(kind, 'read');
  const [namespaces, plans] = await Promise.all([api.views.of(kinds.Namespace), readPlans(api.store)]);
  const isOpen = (name: string): boolean => {
    const namespace = namespaces.get(name)?.object() as Namespace | undefined;
    if (!reaches(scope, namespace)) return false;
    return role === 'view' || role === 'base' || grantedRoles(plans, namespace).includes(role);
  };
  return (key, read) => {
    if (kind.namespaced) return isOpen(splitKey(key).namespace);
    const object = read();
    if (isMessage(object, kinds.Namespace.schema)) return reaches(scope, object);
    if (isMessage(object, kinds.Plan.schema)) return isOfferedTo(object, scope.tenant);
    if (!isMessage(object, kinds.Domain.schema)) return kind === kinds.StorageClass;
    return [object.spec?.owner ?? '', ...(object.spec?.delegates ?? [])].some((name) => name === '*' || isOpen(name));
  };
}

import type { Namespace } from '../../../gen/berth/v1/cluster_pb.ts';
import type { TenantScope } from '../../../gen/berth/v1/token_service_pb.ts';
import { quote } from '../../../libs/basics/text/wording.ts';
import { DEFAULT_NAMESPACE, findKind, kinds } from '../../../libs/model/resources/kinds.ts';
import { reaches } from '../../../libs/model/tenants/namespaces.ts';
import { grantedRoles, type Plans } from '../../../libs/model/tenants/plans.ts';
import type { Role } from '../../../libs/model/tenants/roles.ts';
import type { Store } from '../../../libs/transport/store/store.ts';
import type { ApiCaches } from '../resources/reads/cache/caches.ts';
import { READ_VERBS, type ResourceAccess, type Verb } from './access.ts';
import { type Caller, deny } from './credentials.ts';
import { allows, clusterRoles, tenantRoleFor } from './roles.ts';

type Namespaces = ReadonlyMap<string, Namespace | undefined>;

/** Decides what a caller may do. It reads the store only for a tenant. */
export interface Authorizer {
  /**
   * Throws PermissionDenied unless one of the caller's roles allows this: see `ResourceAccess` for the arguments. A tenant may
   * ask about every namespace, or about a cluster-scoped kind, so filter such an answer with `visibilityFor`.
   */
  authorize(caller: Caller, verb: Verb, resource: string, namespace?: string, name?: string): Promise<void>;
  /**
   * The same for a batch, reading each namespace once. Those in `known` are not read: a write passes the copies that it
   * will check at its commit, and those that it is about to create.
   */
  authorizeAll(caller: Caller, wanted: readonly ResourceAccess[], known?: Namespaces): Promise<void>;
}

/** Subresources whose refusal says in words what they stand for. */
const ACTIONS: ReadonlyMap<string | undefined, string> = new Map([
  ['proxy', 'read an attached cluster'],
  ['fence', 'hold a lease'],
  ['finalizers', 'force a deletion'],
]);

function actionOf({ verb, resource }: ResourceAccess): string | undefined {
  const [collection = '', subresource] = resource.split('/');
  const isObject = findKind(collection) && (subresource === undefined || subresource === 'status');
  return isObject ? `${READ_VERBS.includes(verb) ? 'read' : 'write'} ${resource}` : ACTIONS.get(subresource);
}

function denyAdministrative(wanted: ResourceAccess): never {
  const action = actionOf(wanted);
  return deny(action ? `only an administrator may ${action}` : "this call needs an administrator's token");
}

function denyViewer(wanted: ResourceAccess): never {
  return deny(`a viewer may not ${actionOf(wanted) ?? `${wanted.verb} ${wanted.resource}`}; ask an administrator`);
}

/** The words are the same for another tenant's namespace as for a missing one. */
function denyNamespace({ tenant }: TenantScope, name: string): never {
  const advice = name === DEFAULT_NAMESPACE ? '; choose one with -n or BERTH_NAMESPACE' : '';
  return deny(`this token of tenant ${tenant} reaches no namespace ${quote(name)}${advice}`);
}

function requireInToken({ roles }: TenantScope, role: Role): void {
  if (role === 'view' || roles.length === 0 || roles.includes(role)) return;
  deny(`this needs the role ${role}, and the token has only ${roles.join(', ')}`);
}

const deletesNamespace = ({ verb, resource }: ResourceAccess): boolean =>
  verb === 'delete' && resource === kinds.Namespace.collection;

/** The namespace that a tenant must own, if the access is to one in particular. */
function namespaceOf(wanted: ResourceAccess): string | undefined {
  const { verb, resource, namespace, name } = wanted;
  if (deletesNamespace(wanted)) return name || DEFAULT_NAMESPACE;
  if (findKind(resource.split('/')[0] ?? '')?.namespaced === false) return undefined;
  return namespace || (verb === 'list' || verb === 'watch' ? undefined : DEFAULT_NAMESPACE);
}

export function createAuthorizer(store: Store, caches: Pick<ApiCaches, 'informer'>): Authorizer {
  async function authorizeAll(caller: Caller, wanted: readonly ResourceAccess[], known?: Namespaces): Promise<void> {
    caller.authorizations?.push(wanted);
    const namespaces = new Map(known);
    let plans: Plans | undefined;
    for (const each of wanted) {
      if (allows(clusterRoles[caller.role], each)) continue;
      if (caller.role === 'viewer') denyViewer(each);
      const role = tenantRoleFor(each) ?? denyAdministrative(each);
      const scope = caller.scope ?? deny("this needs an administrator's or a tenant's token");
      const name = namespaceOf(each);
      if (name === undefined) {
        requireInToken(scope, role);
        continue;
      }
      if (!namespaces.has(name)) namespaces.set(name, await store.getObject(kinds.Namespace, name));
      const namespace = namespaces.get(name);
      if (!reaches(scope, namespace)) denyNamespace(scope, name);
      requireInToken(scope, role);
      if (deletesNamespace(each) && scope.namespaces.length > 0) deny('this needs a token for all of the tenant');
      // An owner has these two in each of its namespaces. The others depend on the namespace's plan or grant.
      if (role === 'view' || role === 'base') continue;
      plans ??= (await caches.informer(kinds.Plan)).items;
      if (grantedRoles(plans, namespace).includes(role)) continue;
      deny(`this needs the role ${role}, which namespace ${name} does not grant; ask an administrator`);
    }
  }

  return {
    authorizeAll,
    authorize: (caller, verb, resource, namespace = '', name = '') =>
      authorizeAll(caller, [{ verb, resource, namespace, name }]),
  };
}

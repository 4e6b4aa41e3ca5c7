import { randomInt } from 'node:crypto';
import { create } from '@bufbuild/protobuf';
import type { Operation } from '../../../../gen/berth/internal/v1/storage_pb.ts';
import { type Namespace, NamespaceSpecSchema } from '../../../../gen/berth/v1/cluster_pb.ts';
import type { TenantScope } from '../../../../gen/berth/v1/token_service_pb.ts';
import { quote } from '../../../../libs/basics/text/wording.ts';
import { KUBECONFIG_NAMESPACE } from '../../../../libs/client/kubernetes/attached.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { namespacedCollections } from '../../../../libs/model/resources/open-namespaces.ts';
import { ownerOf, TENANT_USERS } from '../../../../libs/model/tenants/namespaces.ts';
import { computePlan, type Plans } from '../../../../libs/model/tenants/plans.ts';
import { namespacesAllowed } from '../../../../libs/model/tenants/quota.ts';
import { put } from '../../../../libs/transport/store/operations.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';
import { type Caller, deny } from '../../auth/credentials.ts';
import { reaches } from '../../auth/tenant-access.ts';
import { listAll } from '../lookup.ts';

const taken = (name: string): string => `the name ${quote(name)} is taken; choose another`;

/** Gives a tenant's Namespace its owner, in place. Throws if it says anything that only an administrator may. */
export function stampForTenant(namespace: Namespace, existing: Namespace | undefined, scope: TenantScope): void {
  const { name, ownerReferences } = metaOf(namespace);
  if (name === KUBECONFIG_NAMESPACE || (existing && !reaches(scope, existing))) deny(taken(name));
  if (!existing && scope.namespaces.length > 0) deny('creating a namespace needs a token for all of the tenant');
  const terms = existing?.spec ?? create(NamespaceSpecSchema, { owner: scope.tenant });
  for (const field of ['owner', 'plan', 'grant'] as const) {
    const asked = namespace.spec?.[field];
    if (asked && JSON.stringify(asked) !== JSON.stringify(terms[field])) {
      deny(`only an administrator may set a namespace's ${field}`);
    }
  }
  if (ownerReferences.length > 0) deny("only an administrator may set a namespace's ownerReferences");
  namespace.spec = { ...terms };
}

/**
 * Gives a new Namespace its user id, in place, and returns the write that claims it. A claim is never removed, since
 * files of that user may outlive the namespace; one that is taken fails the commit, and another is drawn.
 */
export function assignUser({ spec, metadata }: Namespace): Operation[] {
  if (spec === undefined) return [];
  spec.user = spec.owner ? randomInt(TENANT_USERS.first, TENANT_USERS.last + 1) : 0;
  if (spec.user === 0) return [];
  return [
    put({ collection: 'tenantusers', key: String(spec.user), ifRevision: 0n }, Buffer.from(metadata?.name ?? '')),
  ];
}

/** Static pods, and pods that a node hands in after a restore, need no namespace. No tenant may come to own them. */
export async function leftoversRefusal(store: Store, name: string, { scope }: Caller): Promise<string | undefined> {
  for (const collection of namespacedCollections) {
    const [entry] = (await store.list({ collection, prefix: `${name}/`, limit: 1 })).entries;
    if (entry) return scope ? taken(name) : `${collection} ${entry.key} would pass to the tenant; delete that first`;
  }
  return undefined;
}

/** Why a tenant may not create these namespaces of its own, if it may not. */
export async function namespacesRefusal(
  store: Store,
  plans: Plans,
  created: readonly Namespace[],
): Promise<string | undefined> {
  const tenant = ownerOf(created[0]);
  const { plan, problem } = computePlan(plans, created[0]);
  const held = (await listAll(store, kinds.Namespace)).filter((each) => ownerOf(each) === tenant).length;
  const most = namespacesAllowed(plan);
  if (problem || held + created.length <= most) return problem;
  return `exceeds the quota of tenant ${tenant} (plan ${plan?.metadata?.name}): namespaces is limited to ${most}, with ${held} in use`;
}

// What each role may do. Whatever no rule allows is refused.

import type { KindDefinition } from '../../../libs/decisions/kinds/definition.ts';
import { definitionOf } from '../../../libs/decisions/kinds/definitions.ts';
import { allKinds } from '../../../libs/model/resources/kinds.ts';
import { ROLES, type Role } from '../../../libs/model/tenants/roles.ts';
import { READ_VERBS, type ResourceAccess, type Verb, WRITE_VERBS } from './access.ts';
import type { Caller } from './credentials.ts';

/** As in Kubernetes' RBAC: it allows each of the verbs on each of the resources, and "pods" does not cover "pods/log". */
export interface PolicyRule {
  readonly verbs: readonly (Verb | '*')[];
  readonly resources: readonly string[];
}

/** What can be seen of workloads and apps, beside their objects. */
const INSPECTION = ['pods/log', 'pods/metrics', 'pods/placement', 'controllerrevisions', 'apps/urls', 'releases/log'];

function collectionsWhere(test: (definition: KindDefinition) => boolean): string[] {
  return allKinds.filter((kind) => test(definitionOf(kind))).map(({ collection }) => collection);
}

/** These hold in every namespace. A tenant has none: its rules come from `tenantRoles`. */
export const clusterRoles: Readonly<Record<Caller['role'], readonly PolicyRule[]>> = {
  admin: [{ verbs: ['*'], resources: ['*'] }],
  // Left out, beside Secrets: whatever holds users' own data (volumes, apps' code, commands' logs, backups), and the
  // records of who has access (tokens, the audit log). See also redaction.ts.
  viewer: [
    { verbs: READ_VERBS, resources: collectionsWhere(({ hiddenFromViewers }) => !hiddenFromViewers) },
    { verbs: READ_VERBS, resources: [...INSPECTION, 'nodes/metrics', 'nodes/drain', 'operations/results'] },
    { verbs: READ_VERBS, resources: ['clusters/proxy', 'offers', 'servers', 'diagnoses', 'restores'] },
  ],
  // Each handler keeps a node to its own pods, volumes and steps.
  node: [
    { verbs: ['get'], resources: ['nodes/uplink', 'nodes/snapshot', 'pods/config', 'ingresses/certificate'] },
    { verbs: ['get'], resources: ['routes', 'persistentvolumes/transfer', 'steps/input'] },
    { verbs: ['get'], resources: ['persistentvolumes/lease', 'backups/credentials'] },
    { verbs: ['create'], resources: ['nodes/holdings', 'nodes/streams', 'steps/report', 'routers'] },
  ],
  // A node's join token and a server's are each authenticated only by the service that takes it.
  join: [{ verbs: ['create'], resources: ['joins'] }],
  tenant: [],
};

/** Beside these, each kind names the tenant roles that read and write it. */
const subresourceRules: Readonly<Partial<Record<Role, readonly PolicyRule[]>>> = {
  view: [{ verbs: READ_VERBS, resources: [...INSPECTION, 'apps/source'] }],
  base: [
    { verbs: ['create'], resources: ['pods/eviction', 'pods/signal', 'apps/source', 'apps/deploy', 'apps/rollback'] },
    { verbs: ['create'], resources: ['releases/cancel'] },
    { verbs: ['patch'], resources: ['apps/config'] },
  ],
  'exec-allow': [{ verbs: ['create'], resources: ['pods/exec', 'apps/exec'] }],
  'attach-allow': [{ verbs: ['create'], resources: ['pods/attach'] }],
  'portforward-allow': [{ verbs: ['create'], resources: ['pods/portforward'] }],
};

function kindRules(role: Role): PolicyRule[] {
  return [
    { verbs: READ_VERBS, resources: collectionsWhere(({ roles }) => roles?.read === role) },
    { verbs: WRITE_VERBS, resources: collectionsWhere(({ roles }) => roles?.write === role) },
  ];
}

/** These hold only in a tenant's own namespaces, and only while both its token and the namespace have the role. */
const tenantRoles = ROLES.map((role) => ({ role, rules: [...kindRules(role), ...(subresourceRules[role] ?? [])] }));

export function allows(rules: readonly PolicyRule[], { verb, resource }: { verb: Verb | '*'; resource: string }) {
  const covers = (list: readonly string[], item: string): boolean => list.includes(item) || list.includes('*');
  return rules.some(({ verbs, resources }) => covers(verbs, verb) && covers(resources, resource));
}

/** No two tenant roles overlap, so at most one allows an access. */
export function tenantRoleFor(wanted: Pick<ResourceAccess, 'verb' | 'resource'>): Role | undefined {
  return tenantRoles.find(({ rules }) => allows(rules, wanted))?.role;
}

export const mayDoAnything = ({ role }: Caller): boolean => allows(clusterRoles[role], { verb: '*', resource: '*' });

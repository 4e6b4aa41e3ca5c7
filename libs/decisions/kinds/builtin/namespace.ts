import { randomInt } from 'node:crypto';
import type { Namespace, NamespaceStatus } from '../../../../gen/berth/v1/cluster_pb.ts';
import { BerthError } from '../../../basics/errors/berth-error.ts';
import { formatList } from '../../../model/resources/cells.ts';
import type { Field } from '../../../model/resources/field.ts';
import { DEFAULT_NAMESPACE, kinds } from '../../../model/resources/kinds.ts';
import { metaOf } from '../../../model/resources/metadata.ts';
import { markDeleted } from '../../../model/resources/object-operations.ts';
import { namespacedCollections } from '../../../model/resources/open-namespaces.ts';
import { nameIsTaken, OWNER_LABEL, ownerOf, reaches, TENANT_USERS } from '../../../model/tenants/namespaces.ts';
import { computePlan } from '../../../model/tenants/plans.ts';
import { namespacesAllowed } from '../../../model/tenants/quota.ts';
import { conflictGuard } from '../../../transport/store/conflict-guard.ts';
import { put } from '../../../transport/store/operations.ts';
import { checkOptionalName, nameForms } from '../../admission/names.ts';
import { checkRoles } from '../../admission/tenant-limits.ts';
import { IMMUTABLE } from '../../admission/values.ts';
import { defineKind, TENANTS_WRITE } from '../definition.ts';
import { type Draft, isRefused, type WriteRequest } from '../requests.ts';
import { checkChosenPlans, planTerm, planTermsOf } from './plan-choice.ts';

function admitNamespace(namespace: Namespace, root: Field, existing: Namespace | undefined): void {
  const field = root.at('spec');
  // A manifest that only names a namespace leaves its owner, plan and grant alone.
  namespace.spec ??= existing?.spec;
  const { spec } = namespace;
  const { labels, name } = metaOf(namespace);
  if (spec) {
    spec.owner ||= ownerOf(existing);
    spec.user = existing?.spec?.user ?? spec.user;
    checkOptionalName(spec.owner, field.at('owner'), nameForms.label);
    checkOptionalName(spec.plan, field.at('plan'), nameForms.subdomain);
    checkRoles(spec.grant?.roles ?? [], field.at('grant'));
    if (existing && spec.owner !== ownerOf(existing)) field.at('owner').refuse(IMMUTABLE);
    else if (spec.owner && name === DEFAULT_NAMESPACE) field.at('owner').refuse('cannot be set on this namespace');
    if (spec.grant && !spec.owner) field.at('grant').refuseMissing('needs an owner to grant the roles to');
  }
  if (spec?.owner) labels[OWNER_LABEL] = spec.owner;
  else if (OWNER_LABEL in labels) root.at('metadata.labels').item(OWNER_LABEL).refuse('is set from spec.owner');
}

const ownerTerm = (tenant: string): string => `owner/${tenant}`;

/**
 * Gives a tenant's new namespace its user id, and reserves that id for ever, since the user's files may outlive the
 * namespace. An id that is taken fails the commit, and another is drawn.
 */
function assignUser({ key, object: { spec }, guards }: Draft<Namespace>): void {
  if (spec === undefined) return;
  spec.user = spec.owner ? randomInt(TENANT_USERS.first, TENANT_USERS.last + 1) : 0;
  if (spec.user === 0) return;
  guards.push(put({ collection: 'tenantusers', key: String(spec.user), ifRevision: 0n }, Buffer.from(key)));
}

/** A tenant's plan limits how many namespaces it may create for itself. */
async function checkNamespaceCount(created: readonly Draft<Namespace>[], request: WriteRequest): Promise<void> {
  const last = created.at(-1);
  if (last === undefined) return;
  const tenant = ownerOf(last.object);
  const guard = await conflictGuard(request.store, `tenant/${tenant}`);
  for (const { guards } of created) guards.push(guard);
  const { plan, problem } = computePlan(await request.plans(), last.object);
  const held = (await request.find(kinds.Namespace, [ownerTerm(tenant)])).length;
  const most = namespacesAllowed(plan);
  const field = last.root.at('metadata.name');
  if (problem) field.refuse(problem);
  else if (held + created.length > most) {
    field.refuse(
      `exceeds the quota of tenant ${tenant} (plan ${plan?.metadata?.name}): namespaces is limited to ${most}, with ${held} in use`,
    );
  }
}

/** Static pods, and pods that a node hands in after a restore, need no namespace. No tenant may come to own them. */
async function checkNoLeftovers({ key, root }: Draft<Namespace>, { store, isFromTenant }: WriteRequest): Promise<void> {
  for (const collection of namespacedCollections) {
    const [entry] = (await store.list({ collection, prefix: `${key}/`, limit: 1 })).entries;
    if (entry === undefined) continue;
    const advice = `${collection} ${entry.key} would pass to the tenant; delete that first`;
    return root.at('metadata.name').refuse(isFromTenant ? nameIsTaken(key) : advice);
  }
}

async function admitInCluster(drafts: readonly Draft<Namespace>[], request: WriteRequest): Promise<void> {
  await checkChosenPlans(drafts, request);
  const created = drafts.filter(({ existing }) => !existing);
  created.forEach(assignUser);
  if (request.isFromTenant && !isRefused(drafts)) await checkNamespaceCount(created, request);
  if (isRefused(drafts)) return;
  for (const draft of created) if (ownerOf(draft.object)) await checkNoLeftovers(draft, request);
}

function formatQuota(status: NamespaceStatus | undefined): string {
  return formatList(Object.entries(status?.hard ?? {}).map(([name, most]) => `${name}=${status?.used[name]}/${most}`));
}

export const namespaceDefinition = defineKind(kinds.Namespace, {
  nameForm: nameForms.label,
  admit: admitNamespace,
  admitInCluster,
  needsCleanup: true,
  delete({ object }) {
    if (metaOf(object).name !== DEFAULT_NAMESPACE) return markDeleted(object);
    throw new BerthError('FailedPrecondition', 'the default namespace cannot be deleted');
  },
  roles: TENANTS_WRITE,
  visibleTo: (namespace, scope) => reaches(scope, namespace),
  // A tenant's namespace that names no plan uses a default one, and is found under the empty name.
  indexTerms: (namespace) =>
    ownerOf(namespace) ? [ownerTerm(ownerOf(namespace)), planTerm(namespace.spec?.plan ?? '')] : planTermsOf(namespace),
  columns: { STATUS: ({ metadata }) => (metadata?.deletionTimestamp ? 'Terminating' : 'Active') },
  wideColumns: {
    OWNER: ({ spec }) => spec?.owner,
    PLAN: ({ spec, status }) => status?.plan || spec?.plan,
    QUOTA: ({ status }) => formatQuota(status),
  },
});

import { isMessage } from '@bufbuild/protobuf';
import type { Operation } from '../../../../gen/berth/internal/v1/storage_pb.ts';
import type { Namespace } from '../../../../gen/berth/v1/cluster_pb.ts';
import { Field, type FieldProblem } from '../../../../libs/model/resources/field.ts';
import { type AnyObject, type Kind, kinds, type ObjectOf } from '../../../../libs/model/resources/kinds.ts';
import { metaOf, splitKey } from '../../../../libs/model/resources/metadata.ts';
import { ownerOf } from '../../../../libs/model/tenants/namespaces.ts';
import { computePlan } from '../../../../libs/model/tenants/plans.ts';
import { quotaKinds } from '../../../../libs/model/tenants/quota.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';
import { type Access, access } from '../../auth/access.ts';
import type { Caller } from '../../auth/credentials.ts';
import type { Api } from '../../context.ts';
import { type Located, listAll, lookUp } from '../lookup.ts';
import { assignUser, leftoversRefusal, namespacesRefusal, stampForTenant } from './new-namespaces.ts';
import { checkChosenPlans, checkOneDefault } from './plan-checks.ts';
import { checkQuota, takeTurn } from './quotas.ts';
import { checkInTenancy, checkOwnership, sizeByPlan, type Terms } from './tenant-rules.ts';

/** An object of a request, which is changed in place. */
export interface Draft extends Located {
  readonly object: AnyObject;
  readonly existing: AnyObject | undefined;
  readonly problems: FieldProblem[];
  /** Writes that must land with it. Drafts may share one. */
  readonly guards: Operation[];
}

/** What owners, plans and quotas say to one request. */
export interface Tenancy {
  /** The namespaces that the request touches, as the store had them when the caller was let in. */
  readonly stored: ReadonlyMap<string, Namespace | undefined>;
  /** Runs `admit`, the checks that any object gets, amid those for tenants and plans. */
  admit(draft: Draft, admit: () => readonly FieldProblem[]): void;
  /** Once every draft has been admitted. */
  checkLimits(): Promise<void>;
}

const PLAN_KINDS: readonly Kind[] = [kinds.Plan, kinds.Namespace, kinds.App, kinds.Addon];
const isRefused = ({ problems }: Draft): boolean => problems.some(({ warning }) => !warning);
const namespaceOf = ({ kind, key }: Located): string => (kind.namespaced ? splitKey(key).namespace : '');

/** Every object of a kind by name, as it would be after the request. */
async function prospective<Of extends Kind>(store: Store, kind: Of, drafts: readonly Draft[], wanted: boolean) {
  const declared = drafts.filter((draft) => draft.kind === kind).map(({ object }) => object as ObjectOf<Of>);
  const all = wanted ? [...(await listAll(store, kind)), ...declared] : [];
  return new Map(all.map((object) => [metaOf(object).name, object]));
}

async function storedNamespaces(store: Store, drafts: readonly Draft[]): Promise<Tenancy['stored']> {
  const names = [...new Set(drafts.map(namespaceOf))].filter((name) => name !== '');
  const found = await lookUp(
    store,
    names.map((key) => ({ kind: kinds.Namespace, key })),
  );
  const stored = new Map(names.map((name, index) => [name, found[index]?.object as Namespace | undefined]));
  // A namespace in the request is judged by the copy that was read for it, so that is the one to check at the commit.
  for (const { kind, key, existing } of drafts) {
    if (kind === kinds.Namespace) stored.set(key, existing as Namespace | undefined);
  }
  return stored;
}

/** The namespaces that the request touches, as they would be after it. Throws if the caller may not write there. */
async function enterNamespaces(api: Api, stored: Tenancy['stored'], drafts: readonly Draft[], caller: Caller) {
  const { scope } = caller;
  const writes = (namespaced: boolean): Access[] =>
    drafts
      .filter(({ kind }) => kind.namespaced === namespaced)
      .map(({ kind, key, existing }) => access(existing ? 'patch' : 'create', kind.collection, splitKey(key)));
  await api.authorizeAll(caller, writes(false));
  const namespaces = new Map(stored);
  for (const { key, object, existing } of drafts) {
    if (!isMessage(object, kinds.Namespace.schema)) continue;
    if (scope) stampForTenant(object, existing as Namespace | undefined, scope);
    namespaces.set(key, object);
  }
  await api.authorizeAll(caller, writes(true), namespaces);
  return namespaces;
}

/** As it would be stored: a status and owners are not a request's to drop. */
function asStored({ object, existing }: Draft): AnyObject & { status: unknown } {
  const { ownerReferences } = metaOf(existing ?? object);
  const status = existing && 'status' in existing ? existing.status : undefined;
  return { ...object, metadata: { ...metaOf(object), ownerReferences }, status };
}

/** Admit Plans first, then Namespaces, then the drafts that depend on them. */
export async function openTenancy(api: Api, drafts: readonly Draft[], caller: Caller): Promise<Tenancy> {
  const { store } = api;
  const has = (...some: Kind[]): boolean => drafts.some(({ kind }) => some.includes(kind));
  const stored = await storedNamespaces(store, drafts);
  const namespaces = await enterNamespaces(api, stored, drafts, caller);
  const plansTurn = has(kinds.Plan) ? [await takeTurn(store, 'plans')] : [];
  const hasTenants = [...namespaces.values()].some(ownerOf);
  const routes = hasTenants && has(kinds.Ingress);
  const hostsTurn = routes ? [await takeTurn(store, 'hosts')] : [];
  const [plans, domains, ingresses] = await Promise.all([
    prospective(store, kinds.Plan, drafts, has(...PLAN_KINDS) || hasTenants),
    prospective(store, kinds.Domain, drafts, routes),
    routes ? listAll(store, kinds.Ingress) : [],
  ]);

  function admitInTenancy({ kind, object, existing }: Draft, namespace: Namespace, root: Field, usual: () => void) {
    const { plan, problem } = computePlan(plans, namespace);
    const terms: Terms = { plan, domains, ingresses };
    sizeByPlan(object, terms, root);
    usual();
    if (problem && quotaKinds.includes(kind)) root.at('metadata.namespace').refuse(problem);
    checkInTenancy(object, existing, terms, root);
    if (caller.scope) checkOwnership(object, existing, root);
  }

  async function checkRoomIn(namespace: Namespace): Promise<void> {
    const here = drafts.filter(
      (each) => namespaceOf(each) === metaOf(namespace).name && quotaKinds.includes(each.kind),
    );
    if (here.length === 0) return;
    const { turn, refusals } = await checkQuota(store, { namespace, plans }, here.map(asStored));
    for (const { guards } of here) if (turn) guards.push(turn);
    for (const { index, message } of refusals)
      here[index]?.problems.push({ field: 'metadata.name', message, warning: false });
  }

  async function checkRoomForNamespaces(tenant: string): Promise<void> {
    const created = drafts.filter(({ kind, existing }) => kind === kinds.Namespace && !existing);
    if (created.length === 0) return;
    const turn = await takeTurn(store, `tenant/${tenant}`);
    const objects = created.map(({ object }) => object as Namespace);
    const message = await namespacesRefusal(store, plans, objects);
    for (const { guards } of created) guards.push(turn);
    if (message) created.at(-1)?.problems.push({ field: 'metadata.name', message, warning: false });
  }

  async function checkNamesAreFree(): Promise<void> {
    for (const { object, key, existing, problems } of drafts) {
      if (existing || !isMessage(object, kinds.Namespace.schema) || !ownerOf(object)) continue;
      const message = await leftoversRefusal(store, key, caller);
      if (message) problems.push({ field: 'metadata.name', message, warning: false });
    }
  }

  return {
    stored,
    admit(draft, admit) {
      const { kind, key, object, existing, problems, guards } = draft;
      const root = new Field();
      const usual = (): unknown => problems.push(...admit());
      const namespace = namespaces.get(kind === kinds.Namespace ? key : namespaceOf(draft));
      if (kind.namespaced && namespace && ownerOf(namespace)) admitInTenancy(draft, namespace, root, usual);
      else usual();
      if (PLAN_KINDS.includes(kind)) checkChosenPlans(plans, draft, ownerOf(namespace), root);
      if (isMessage(object, kinds.Namespace.schema) && !existing) guards.push(...assignUser(object));
      if (kind === kinds.Ingress) guards.push(...hostsTurn);
      problems.push(...root.problems);
    },
    async checkLimits() {
      for (const { object, problems, guards } of drafts) {
        if (!isMessage(object, kinds.Plan.schema)) continue;
        const root = new Field();
        checkOneDefault(plans, object, root);
        problems.push(...root.problems);
        guards.push(...plansTurn);
      }
      // What has been refused may hold amounts that cannot be read.
      if (drafts.some(isRefused)) return;
      if (caller.scope) await checkRoomForNamespaces(caller.scope.tenant);
      if (!drafts.some(isRefused)) await checkNamesAreFree();
      for (const namespace of namespaces.values()) if (namespace && ownerOf(namespace)) await checkRoomIn(namespace);
    },
  };
}

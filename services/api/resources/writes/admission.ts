// Checks a write against the caller's rights, each kind's rules and the store as it is now. It stores nothing.

import { admit } from '../../../../libs/decisions/kinds/admit.ts';
import { definitionOf, storageOf } from '../../../../libs/decisions/kinds/definitions.ts';
import type { Stored } from '../../../../libs/decisions/kinds/kind-storage.ts';
import { type Draft, isRefused, type WriteRequest, type WriteVerb } from '../../../../libs/decisions/kinds/requests.ts';
import { MIRROR_ANNOTATION } from '../../../../libs/model/pods/pod-record.ts';
import { Field } from '../../../../libs/model/resources/field.ts';
import { type AnyObject, type Kind, kinds, type ObjectOf } from '../../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf, splitKey } from '../../../../libs/model/resources/metadata.ts';
import { ownerOf } from '../../../../libs/model/tenants/namespaces.ts';
import { computePlan, type Plans } from '../../../../libs/model/tenants/plans.ts';
import type { Caller } from '../../auth/credentials.ts';
import type { Api } from '../../context.ts';
import { describeLocated, type Located, lookUp } from '../lookup.ts';
import { authorizeInNamespaces, type NamespacesByName, namespaceNameOf } from '../tenancy/namespaces.ts';
import { checkQuotas } from '../tenancy/quotas.ts';
import { admitForTenant, checkOwnership } from '../tenancy/tenant-rules.ts';

/** One object of a write, before the store has been read. */
export interface Submission extends Located {
  /** Its position in the request. */
  readonly index: number;
  /** What the caller wants stored in place of `stored`. Called again if the write loses a race. It throws to refuse. */
  wanted(stored: Stored | undefined, root: Field): AnyObject;
}

export interface AdmittedDraft extends Draft {
  readonly index: number;
  readonly stored: Stored | undefined;
}

export interface AdmittedWrite {
  readonly drafts: readonly AdmittedDraft[];
  /** Those that the drafts are in, as they were stored when the caller was authorized. */
  readonly namespaces: NamespacesByName;
}

function createWriteRequest(
  { store, caches, completeRanges }: Api,
  caller: Caller,
  drafts: readonly Draft[],
  namespaces: NamespacesByName,
): WriteRequest {
  const declared = <Of extends Kind>(kind: Of): Map<string, ObjectOf<Of>> =>
    new Map(drafts.filter((draft) => draft.kind === kind).map(({ key, object }) => [key, object as ObjectOf<Of>]));
  let plans: Promise<Plans> | undefined;
  return {
    ...caches,
    store,
    declared,
    completeRanges,
    isFromTenant: caller.scope !== undefined,
    tenantOf: (draft) => ownerOf(namespaces.get(namespaceNameOf(draft))),
    plans() {
      plans ??= caches.informer(kinds.Plan).then(({ items }) => new Map([...items, ...declared(kinds.Plan)]));
      return plans;
    },
    async getAfterwards<Of extends Kind>(kind: Of, keys: Iterable<string>) {
      const objects = declared(kind);
      const missing = [...new Set(keys)].filter((key) => !objects.has(key));
      for (const stored of await storageOf(kind).read(store, missing)) {
        if (stored) objects.set(keyOf(metaOf(stored.object)), stored.object as ObjectOf<Of>);
      }
      return objects;
    },
  };
}

/** The checks that are the same for every kind. */
function checkIdentity(drafts: readonly Draft[], stored: NamespacesByName, afterwards: NamespacesByName): void {
  const seen = new Set<string>();
  for (const draft of drafts) {
    const { kind, key, object, existing, root } = draft;
    const { namespace } = splitKey(key);
    if (kind.namespaced && !existing) {
      const field = root.at('metadata.namespace');
      if (stored.get(namespace)?.metadata?.deletionTimestamp) field.refuse(`namespace ${namespace} is being deleted`);
      else if (!afterwards.get(namespace))
        field.refuse(`there is no namespace ${namespace}; apply a Namespace of that name`);
    }
    const { whyNotCreatable } = definitionOf(kind);
    if (whyNotCreatable && !existing) root.at('kind').refuse(`cannot be created: ${whyNotCreatable}`);
    if (seen.has(`${kind.name} ${key}`)) root.at('metadata.name').refuse(`${describeLocated(draft)} is given twice`);
    seen.add(`${kind.name} ${key}`);
    if (MIRROR_ANNOTATION in metaOf(object).annotations) {
      root.at('metadata.annotations').refuse('a static pod is changed through its file on the node');
    }
  }
}

/** A manifest rarely repeats who owns an object, and leaving that out of an apply must not orphan it. */
function keepOwners({ object: { metadata }, existing }: Draft): void {
  if (existing && metadata?.ownerReferences.length === 0) metadata.ownerReferences = metaOf(existing).ownerReferences;
}

export async function admitWrite(
  api: Api,
  caller: Caller,
  verb: WriteVerb,
  submissions: readonly Submission[],
): Promise<AdmittedWrite> {
  const found = await lookUp(api.store, submissions);
  const drafts = submissions.map(({ kind, key, index, wanted }, position): AdmittedDraft => {
    const [stored, root] = [found[position], new Field()];
    return { kind, key, index, stored, root, object: wanted(stored, root), existing: stored?.object, guards: [] };
  });
  const { stored, afterwards } = await authorizeInNamespaces(api, caller, verb, drafts);
  const request = createWriteRequest(api, caller, drafts, afterwards);
  if (verb === 'apply') drafts.forEach(keepOwners);

  // What an object in a namespace may ask for depends on that namespace and its plan, so those are admitted first.
  for (const draft of drafts) if (!draft.kind.namespaced) admit(draft.object, draft.existing, draft.root);
  for (const draft of drafts) {
    if (request.isFromTenant) checkOwnership(draft);
    if (!draft.kind.namespaced) continue;
    const namespace = afterwards.get(namespaceNameOf(draft));
    if (ownerOf(namespace)) admitForTenant(draft, computePlan(await request.plans(), namespace));
    else admit(draft.object, draft.existing, draft.root);
  }
  checkIdentity(drafts, stored, afterwards);
  for (const kind of new Set(drafts.map((draft) => draft.kind))) {
    const ofKind = drafts.filter((draft) => draft.kind === kind);
    await definitionOf(kind).admitInCluster?.(ofKind, request);
  }
  // What has been refused may hold amounts that cannot be read.
  if (!isRefused(drafts)) await checkQuotas(drafts, afterwards, request);
  return { drafts, namespaces: stored };
}

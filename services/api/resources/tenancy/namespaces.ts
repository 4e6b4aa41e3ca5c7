import { create, isMessage } from '@bufbuild/protobuf';
import { type Namespace, NamespaceSpecSchema } from '../../../../gen/berth/v1/cluster_pb.ts';
import type { TenantScope } from '../../../../gen/berth/v1/token_service_pb.ts';
import { definitionOf, storageOf } from '../../../../libs/decisions/kinds/definitions.ts';
import type { Draft, WriteVerb } from '../../../../libs/decisions/kinds/requests.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { KUBECONFIG_NAMESPACE } from '../../../../libs/model/resources/kubeconfig-secret.ts';
import { metaOf, splitKey } from '../../../../libs/model/resources/metadata.ts';
import { nameIsTaken, reaches } from '../../../../libs/model/tenants/namespaces.ts';
import { access, type ResourceAccess } from '../../auth/access.ts';
import { type Caller, deny } from '../../auth/credentials.ts';
import type { Api } from '../../context.ts';
import type { Located } from '../lookup.ts';

export type NamespacesByName = ReadonlyMap<string, Namespace | undefined>;

/** The namespace that an object is in, or that it is. Empty for the other kinds. */
export const namespaceNameOf = ({ kind, key }: Located): string =>
  kind === kinds.Namespace ? key : splitKey(key).namespace;

/** Gives a tenant's Namespace its owner, in place. Throws if it says anything that only an administrator may. */
function setOwner(namespace: Namespace, existing: Namespace | undefined, scope: TenantScope): void {
  const { name, ownerReferences } = metaOf(namespace);
  if (name === KUBECONFIG_NAMESPACE || (existing && !reaches(scope, existing))) deny(nameIsTaken(name));
  if (!existing && scope.namespaces.length > 0) deny('creating a namespace needs a token for all of the tenant');
  const spec = existing?.spec ?? create(NamespaceSpecSchema, { owner: scope.tenant });
  for (const field of ['owner', 'plan', 'grant'] as const) {
    const asked = namespace.spec?.[field];
    if (asked && JSON.stringify(asked) !== JSON.stringify(spec[field])) {
      deny(`only an administrator may set a namespace's ${field}`);
    }
  }
  if (ownerReferences.length > 0) deny("only an administrator may set a namespace's ownerReferences");
  namespace.spec = { ...spec };
}

/**
 * Authorizes a write against its namespaces, and returns them as they are stored and as they would be afterwards. The
 * commit checks the stored copies, so a write cannot land in a namespace that has meanwhile passed to someone else.
 */
export async function authorizeInNamespaces(
  api: Api,
  caller: Caller,
  verb: WriteVerb,
  drafts: readonly Draft[],
): Promise<{ stored: NamespacesByName; afterwards: NamespacesByName }> {
  function accessTo({ kind, key, existing }: Draft): ResourceAccess {
    const verbOfApply = existing ? 'patch' : 'create';
    return access(verb === 'apply' ? verbOfApply : verb, kind.collection, splitKey(key));
  }
  const namespaced = drafts.filter(({ kind }) => kind.namespaced);
  await api.authorizeAll(caller, drafts.filter(({ kind }) => !kind.namespaced).map(accessTo));

  const names = [...new Set(namespaced.map(namespaceNameOf))];
  const found = await storageOf(kinds.Namespace).read(api.store, names);
  const stored = new Map(names.map((name, index) => [name, found[index]?.object as Namespace | undefined]));
  const afterwards = new Map(stored);
  for (const { key, object, existing } of drafts) {
    if (!isMessage(object, kinds.Namespace.schema)) continue;
    if (caller.scope) setOwner(object, existing as Namespace | undefined, caller.scope);
    // A namespace in the request is admitted against the copy that was read for it, so the commit checks that one.
    stored.set(key, existing as Namespace | undefined);
    afterwards.set(key, object);
  }
  const execs = namespaced
    .filter(({ kind, object }) => definitionOf(kind).execsInPods?.(object))
    .map(({ key }) => access('create', 'pods/exec', { namespace: splitKey(key).namespace }));
  await api.authorizeAll(caller, [...namespaced.map(accessTo), ...execs], afterwards);
  return { stored, afterwards };
}

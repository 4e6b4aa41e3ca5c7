import type { Operation } from '../../../../gen/berth/internal/v1/storage_pb.ts';
import type { Namespace } from '../../../../gen/berth/v1/cluster_pb.ts';
import { getOrAdd } from '../../../../libs/basics/collections/maps.ts';
import { storageOf } from '../../../../libs/decisions/kinds/definitions.ts';
import type { Draft, WriteRequest } from '../../../../libs/decisions/kinds/requests.ts';
import { type AnyObject, kindOf } from '../../../../libs/model/resources/kinds.ts';
import { metaOf, statusOf } from '../../../../libs/model/resources/metadata.ts';
import { ownerOf } from '../../../../libs/model/tenants/namespaces.ts';
import { computePlan, type Plans } from '../../../../libs/model/tenants/plans.ts';
import { excesses, hardLimitsOf, quotaKinds, usageOf } from '../../../../libs/model/tenants/quota.ts';
import { conflictGuard } from '../../../../libs/transport/store/conflict-guard.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';
import { type NamespacesByName, namespaceNameOf } from './namespaces.ts';

export interface QuotaCheck {
  /** To be committed with the objects. Missing where there is no quota. */
  readonly guard?: Operation;
  /** Each with the position of one of the objects that ask for too much. */
  readonly refusals: readonly { readonly index: number; readonly message: string }[];
}

/** Whether a namespace has the quota for `incoming`, each in place of the object of its kind and name. */
export async function checkQuota(
  store: Store,
  { namespace, plans }: { namespace: Namespace; plans: Plans },
  incoming: readonly AnyObject[],
): Promise<QuotaCheck> {
  const { name } = metaOf(namespace);
  const { plan } = computePlan(plans, namespace);
  const hard = hardLimitsOf(plan);
  if (hard.size === 0) return { refusals: [] };
  const guard = await conflictGuard(store, `namespace/${name}`);
  const lists = quotaKinds.map((kind) => storageOf(kind).list(store, `${name}/`));
  const stored = (await Promise.all(lists)).flat();
  const idOf = (object: AnyObject): string => `${kindOf(object).name}/${metaOf(object).name}`;
  const after = new Map([...stored, ...incoming].map((object) => [idOf(object), object]));
  const usage = (objects: readonly AnyObject[]) => usageOf(objects, namespace, plans);
  const refusals = excesses(hard, usage(stored), usage([...after.values()])).map((excess) => {
    const lastToAsk = incoming.findLastIndex((object) => usage([object]).get(excess.name));
    const message = `exceeds the quota of namespace ${name} (plan ${plan?.metadata?.name}): ${excess.message}`;
    return { index: Math.max(0, lastToAsk), message };
  });
  return { guard, refusals };
}

/** As it would be stored: a request does not write a status, and cannot be charged elsewhere by naming a new owner. */
function asCharged({ object, existing }: Draft): AnyObject & { status: unknown } {
  const { ownerReferences } = metaOf(existing ?? object);
  return { ...object, metadata: { ...metaOf(object), ownerReferences }, status: statusOf(existing) };
}

/** Refuses the drafts that would take a tenant's namespace past its quota. */
export async function checkQuotas(
  drafts: readonly Draft[],
  namespaces: NamespacesByName,
  request: WriteRequest,
): Promise<void> {
  const charged = new Map<Namespace, Draft[]>();
  for (const draft of drafts) {
    const namespace = namespaces.get(namespaceNameOf(draft));
    if (namespace && ownerOf(namespace) && quotaKinds.includes(draft.kind))
      getOrAdd(charged, namespace, () => []).push(draft);
  }
  for (const [namespace, here] of charged) {
    const plans = await request.plans();
    const { guard, refusals } = await checkQuota(request.store, { namespace, plans }, here.map(asCharged));
    for (const { guards } of here) if (guard) guards.push(guard);
    for (const { index, message } of refusals) here[index]?.root.at('metadata.name').refuse(message);
  }
}

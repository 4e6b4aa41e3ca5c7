import type { Namespace } from '../../../../gen/berth/v1/cluster_pb.ts';
import { getOrAdd } from '../../../../libs/basics/collections/maps.ts';
import { checkQuota } from '../../../../libs/decisions/kinds/check-quota.ts';
import type { Draft, WriteRequest } from '../../../../libs/decisions/kinds/requests.ts';
import type { AnyObject } from '../../../../libs/model/resources/kinds.ts';
import { metaOf, statusOf } from '../../../../libs/model/resources/metadata.ts';
import { ownerOf } from '../../../../libs/model/tenants/namespaces.ts';
import { quotaKinds } from '../../../../libs/model/tenants/quota.ts';
import { type NamespacesByName, namespaceNameOf } from './namespaces.ts';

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

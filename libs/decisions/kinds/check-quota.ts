import type { Operation } from '../../../gen/berth/internal/v1/storage_pb.ts';
import type { Namespace } from '../../../gen/berth/v1/cluster_pb.ts';
import type { StorageClass } from '../../../gen/berth/v1/volume_pb.ts';
import { type AnyObject, kindOf, kinds } from '../../model/resources/kinds.ts';
import { metaOf } from '../../model/resources/metadata.ts';
import { computePlan, type Plans } from '../../model/tenants/plans.ts';
import { excesses, hardLimitsOf, quotaKinds, usageOf } from '../../model/tenants/quota.ts';
import { conflictGuard } from '../../transport/store/conflict-guard.ts';
import type { Store } from '../../transport/store/store.ts';
import { storageOf } from './definitions.ts';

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
  const allClasses = (await storageOf(kinds.StorageClass).list(store, '')) as StorageClass[];
  const classes = new Map(allClasses.map((each) => [metaOf(each).name, each]));
  const idOf = (object: AnyObject): string => `${kindOf(object).name}/${metaOf(object).name}`;
  const after = new Map([...stored, ...incoming].map((object) => [idOf(object), object]));
  const usage = (objects: readonly AnyObject[]) => usageOf(objects, { namespace, plans, classes });
  const refusals = excesses(hard, usage(stored), usage([...after.values()])).map((excess) => {
    const lastToAsk = incoming.findLastIndex((object) => usage([object]).get(excess.name));
    const message = `exceeds the quota of namespace ${name} (plan ${plan?.metadata?.name}): ${excess.message}`;
    return { index: Math.max(0, lastToAsk), message };
  });
  return { guard, refusals };
}

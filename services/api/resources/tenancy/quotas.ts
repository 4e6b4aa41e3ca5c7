import { randomBytes } from 'node:crypto';
import type { Operation } from '../../../../gen/berth/internal/v1/storage_pb.ts';
import type { Namespace } from '../../../../gen/berth/v1/cluster_pb.ts';
import { PODS, wholePod } from '../../../../libs/model/pods/pod-record.ts';
import { assemblePods } from '../../../../libs/model/pods/pod-table.ts';
import { type AnyObject, kindOf, kinds } from '../../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import { computePlan, type Plans } from '../../../../libs/model/tenants/plans.ts';
import { excesses, hardLimitsOf, quotaKinds, usageOf } from '../../../../libs/model/tenants/quota.ts';
import type { FeedEntry } from '../../../../libs/transport/feed/feed-source.ts';
import { put } from '../../../../libs/transport/store/operations.ts';
import { pagesOf } from '../../../../libs/transport/store/pages.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';
import { listAll } from '../lookup.ts';

const TURNS = 'turns';

/**
 * Read before a limit is checked, and written with whatever passed the check. Of two requests that each fit alone, on
 * any replicas, the slower one then meets a conflict and is checked again.
 */
export async function takeTurn(store: Store, key: string): Promise<Operation> {
  const [entry] = await store.get([{ collection: TURNS, key }]);
  return put({ collection: TURNS, key, ifRevision: entry?.revision ?? 0n }, randomBytes(4));
}

async function podsUnder(store: Store, prefix: string): Promise<AnyObject[]> {
  const found: FeedEntry[] = [];
  for await (const entries of pagesOf(store, { collection: PODS, prefix, limit: 5_000 })) found.push(...entries);
  return assemblePods(found).map(wholePod);
}

export interface QuotaVerdict {
  /** To be committed with the objects. Missing where there is no quota. */
  readonly turn?: Operation;
  /** Each with the position of one of the objects that ask for too much. */
  readonly refusals: readonly { readonly index: number; readonly message: string }[];
}

/** Whether a namespace has room for `incoming`, each in place of the object of its kind and name. */
export async function checkQuota(
  store: Store,
  { namespace, plans }: { namespace: Namespace; plans: Plans },
  incoming: readonly AnyObject[],
): Promise<QuotaVerdict> {
  const { name } = metaOf(namespace);
  const { plan } = computePlan(plans, namespace);
  const hard = hardLimitsOf(plan);
  if (hard.size === 0) return { refusals: [] };
  const turn = await takeTurn(store, `namespace/${name}`);
  const lists = quotaKinds.map((kind) =>
    kind === kinds.Pod ? podsUnder(store, `${name}/`) : listAll(store, kind, `${name}/`),
  );
  const stored = (await Promise.all(lists)).flat();
  const idOf = (object: AnyObject): string => `${kindOf(object).name}/${metaOf(object).name}`;
  const after = new Map([...stored, ...incoming].map((object) => [idOf(object), object]));
  const usage = (objects: readonly AnyObject[]) => usageOf(objects, namespace, plans);
  const refusals = excesses(hard, usage(stored), usage([...after.values()])).map((excess) => ({
    index: Math.max(
      0,
      incoming.findLastIndex((object) => usage([object]).get(excess.name)),
    ),
    message: `exceeds the quota of namespace ${name} (plan ${plan?.metadata?.name}): ${excess.message}`,
  }));
  return { turn, refusals };
}

import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { PUBLISHED_KINDS } from '../../../../libs/client/kubernetes/pod-source-feeds.ts';
import { type Kind, kinds } from '../../../../libs/model/resources/kinds.ts';
import { findCondition } from '../../../../libs/model/resources/metadata.ts';
import type { Api } from '../../context.ts';
import type { WatchCache } from './cache/watch-cache.ts';

/** Berth's copy of an attached cluster that cannot be reached is out of date, and must not be shown. */
export async function requireReachable({ store }: Api, name: string): Promise<void> {
  if (name === '') return;
  const cluster = await store.getObject(kinds.Cluster, name);
  if (cluster === undefined) {
    throw new BerthError('FailedPrecondition', `no cluster named ${JSON.stringify(name)} is attached`);
  }
  const ready = findCondition(cluster.status?.conditions, 'Ready');
  if (ready?.status === 'True') return;
  throw new BerthError('FailedPrecondition', `cluster ${name} is not ready: ${ready?.message ?? 'connecting'}`);
}

/** One kind of an attached cluster, or with no cluster, of Berth's own. It is held until `signal` aborts. */
export async function openCache(api: Api, kind: Kind, cluster: string, signal: AbortSignal): Promise<WatchCache> {
  if (cluster !== '' && !PUBLISHED_KINDS.includes(kind)) {
    const known = PUBLISHED_KINDS.map(({ collection }) => collection).join(', ');
    throw new BerthError('InvalidArgument', `of an attached cluster, Berth follows only ${known}`);
  }
  await requireReachable(api, cluster);
  return api.caches.open(kind, cluster, signal);
}

import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { followPodSource, PUBLISHED_KINDS } from '../../../../libs/client/kubernetes/attached.ts';
import { type Kind, kinds } from '../../../../libs/model/resources/kinds.ts';
import { findCondition } from '../../../../libs/model/resources/metadata.ts';
import type { Api } from '../../context.ts';
import { createViews, type View } from './views.ts';

/** What is known of a cluster that cannot be reached is out of date, so it is not shown. */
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

/** One kind of an attached cluster, followed until `signal` aborts; or with no cluster, of Berth's own. */
export async function viewIn(api: Api, cluster: string, kind: Kind, signal: AbortSignal): Promise<View> {
  if (cluster === '') return api.views.of(kind);
  if (!PUBLISHED_KINDS.includes(kind)) {
    const known = PUBLISHED_KINDS.map(({ collection }) => collection).join(', ');
    throw new BerthError('InvalidArgument', `of an attached cluster, Berth follows only ${known}`);
  }
  await requireReachable(api, cluster);
  const origin = followPodSource(cluster, { ...api, podSource: api.channelTo('pod-source') });
  return createViews(origin, (cache) => {
    void cache.run(signal);
    return cache;
  }).of(kind);
}

import { FeedService } from '../../gen/berth/internal/v1/feed_pb.ts';
import type { Namespace, Node } from '../../gen/berth/v1/cluster_pb.ts';
import type { PodDisruptionBudget, PriorityClass } from '../../gen/berth/v1/scheduling_pb.ts';
import { subjects } from '../../libs/bus/subjects.ts';
import { createFeedFollower } from '../../libs/feed/feed-follower.ts';
import type { Informer } from '../../libs/feed/informer.ts';
import { createPodCache, type PodCache } from '../../libs/pods/pod-table.ts';
import { kinds } from '../../libs/resources/kinds.ts';
import { type Channel, createClient } from '../../libs/rpc/client.ts';
import type { ServiceContext } from '../../libs/service/service.ts';
import type { Store } from '../../libs/store/store.ts';
import { createStorageCaches, type StorageCaches } from '../../libs/volumes/storage-caches.ts';
import { createOfferPool, type OfferPool } from './offer-pool.ts';

/** All that the scheduler reads about one cluster. Standbys follow these too. */
export type Sources = StorageCaches & {
  readonly pods: PodCache;
  readonly offers: OfferPool;
  readonly nodes: Informer<Node>;
  readonly namespaces: Informer<Namespace>;
  readonly priorityClasses: Informer<PriorityClass>;
  readonly budgets: Informer<PodDisruptionBudget>;
};

export function createSources(
  { bus, log }: ServiceContext,
  options: { cluster: string; store: Store; podSource: Channel; offerLifetimeMs: number },
): Sources {
  const { cluster, store } = options;
  const client = createClient(FeedService, options.podSource);
  const offers = createOfferPool({ bus, cluster, lifetimeMs: options.offerLifetimeMs });
  const nodes = store.informer(kinds.Node);
  nodes.onChange((name, node) => {
    if (node === undefined) offers.forget(name);
  });
  return {
    pods: createPodCache((sink) =>
      createFeedFollower({ bus, subject: subjects.pods(cluster), feed: cluster, client, sink, log }),
    ),
    ...createStorageCaches(store),
    offers,
    nodes,
    namespaces: store.informer(kinds.Namespace),
    priorityClasses: store.informer(kinds.PriorityClass),
    budgets: store.informer(kinds.PodDisruptionBudget),
  };
}

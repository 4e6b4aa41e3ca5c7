import { FeedService } from '../../../gen/berth/internal/v1/feed_pb.ts';
import type { Logger } from '../../basics/process/logger.ts';
import { type Kind, kinds } from '../../model/resources/kinds.ts';
import type { Bus } from '../../transport/bus/bus.ts';
import { subjects } from '../../transport/bus/subjects.ts';
import { createFeedFollower } from '../../transport/feed/feed-follower.ts';
import { createInformer } from '../../transport/feed/informer.ts';
import { type Channel, createClient } from '../../transport/rpc/client.ts';
import { decodeObject } from '../../transport/store/objects.ts';
import type { Store } from '../../transport/store/store.ts';

/** The kinds of an attached cluster that pod-source publishes, each in a feed of its own. None is stored. */
export const PUBLISHED_KINDS: readonly Kind[] = [
  kinds.Pod,
  kinds.Node,
  kinds.Namespace,
  kinds.PriorityClass,
  kinds.PodDisruptionBudget,
  kinds.StorageClass,
  kinds.PersistentVolumeClaim,
  kinds.PersistentVolume,
  kinds.VolumeSnapshot,
  kinds.NodeLocalStorage,
];

export function feedOf(cluster: string, collection: string): { feed: string; subject: string } {
  if (collection === kinds.Pod.collection) return { feed: cluster, subject: subjects.pods(cluster) };
  return { feed: `${cluster}/${collection}`, subject: subjects.attached(cluster, collection) };
}

export interface PodSourceLink {
  readonly bus: Bus;
  readonly log: Logger;
  readonly podSource: Channel;
}

type Followable = Pick<Store, 'follow' | 'informer'>;

/** Follows pod-source's feeds of a cluster as one follows the store. Berth's own cluster has only a feed of pods. */
export function followPodSource(cluster: string, { bus, log, podSource }: PodSourceLink): Followable {
  const client = createClient(FeedService, podSource);
  const follow: Store['follow'] = (collection, sink, options) =>
    createFeedFollower({ ...options, ...feedOf(cluster, collection), bus, client, sink, log });
  return {
    follow,
    informer: (kind) =>
      createInformer(
        (sink) => follow(kind.collection, sink),
        (entry) => decodeObject(kind, entry),
      ),
  };
}

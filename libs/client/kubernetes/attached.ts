import { FeedService } from '../../../gen/berth/internal/v1/feed_pb.ts';
import type { Secret } from '../../../gen/berth/v1/config_pb.ts';
import type { Logger } from '../../basics/process/logger.ts';
import { type AnyObject, type Kind, kindOf, kinds } from '../../model/resources/kinds.ts';
import type { Bus } from '../../transport/bus/bus.ts';
import { subjects } from '../../transport/bus/subjects.ts';
import { createFeedFollower } from '../../transport/feed/feed-follower.ts';
import { createInformer } from '../../transport/feed/informer.ts';
import { type Channel, createClient } from '../../transport/rpc/client.ts';
import { decodeObject } from '../../transport/store/objects.ts';
import type { Store } from '../../transport/store/store.ts';

/** Where the Secrets of attached clusters are. */
export const KUBECONFIG_NAMESPACE = 'berth-system';
export const KUBECONFIG_SECRET_TYPE = 'berth/kubeconfig';
export const KUBECONFIG_KEY = 'kubeconfig';

/** What pod-source passes on of an attached cluster, each kind in a feed of its own. None of it is stored. */
export const MIRRORED_KINDS: readonly Kind[] = [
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

type Followable = Pick<Store, 'follow' | 'informer'>;

/** What pod-source publishes of a cluster, to be followed as the store is. Of Berth's own, that is only the pods. */
export function followPodSource(cluster: string, link: { bus: Bus; log: Logger; podSource: Channel }): Followable {
  const { bus, log } = link;
  const client = createClient(FeedService, link.podSource);
  const follow: Store['follow'] = (collection, sink) =>
    createFeedFollower({ ...feedOf(cluster, collection), bus, client, sink, log });
  return {
    follow,
    informer: (kind) =>
      createInformer(
        (sink) => follow(kind.collection, sink),
        (entry) => decodeObject(kind, entry),
      ),
  };
}

/** A kubeconfig opens another cluster, so the API takes it in and never gives it back. */
export function withoutKubeconfig(object: AnyObject): AnyObject {
  if (kindOf(object) !== kinds.Secret || (object as Secret).type !== KUBECONFIG_SECRET_TYPE) return object;
  const emptied: Secret = { ...(object as Secret), data: {} };
  return emptied;
}

import type { Namespace, Node } from '../../../gen/berth/v1/cluster_pb.ts';
import type { NetworkPolicy } from '../../../gen/berth/v1/network_policy_pb.ts';
import type { Network } from '../../../gen/berth/v1/pod_network_pb.ts';
import type { PodDisruptionBudget, PriorityClass } from '../../../gen/berth/v1/scheduling_pb.ts';
import type { VolumeMove } from '../../../gen/berth/v1/volume_move_pb.ts';
import { createStorageCaches, type StorageCaches } from '../../../libs/decisions/placement/disks/storage-caches.ts';
import { createPodCache, type PodCache } from '../../../libs/model/pods/pod-table.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import type { Informer } from '../../../libs/transport/feed/informer.ts';
import type { Store } from '../../../libs/transport/store/store.ts';
import type { OfferPool } from './offer-pool.ts';

/** All that the scheduler reads about one cluster. Standbys follow these too. */
export type SchedulerCaches = StorageCaches & {
  readonly pods: PodCache;
  readonly offers: OfferPool;
  readonly nodes: Informer<Node>;
  readonly namespaces: Informer<Namespace>;
  readonly priorityClasses: Informer<PriorityClass>;
  readonly budgets: Informer<PodDisruptionBudget>;
  /** An attached cluster has a network of its own, and so neither of these. */
  readonly networks?: Informer<Network>;
  readonly policies?: Informer<NetworkPolicy>;
  /** Nor does Berth move its volumes. */
  readonly moves?: Informer<VolumeMove>;
};

/** `origin` has the cluster's objects, and `podSource` its pods. */
export function createSchedulerCaches(
  origin: Pick<Store, 'informer'>,
  { podSource, offersOf }: { podSource: Pick<Store, 'follow'>; offersOf(nodes: Informer<Node>): OfferPool },
): SchedulerCaches {
  const nodes = origin.informer(kinds.Node);
  const offers = offersOf(nodes);
  nodes.onChange((name, node) => node ?? offers.forget(name));
  return {
    pods: createPodCache((sink) => podSource.follow(kinds.Pod.collection, sink)),
    ...createStorageCaches(origin),
    offers,
    nodes,
    namespaces: origin.informer(kinds.Namespace),
    priorityClasses: origin.informer(kinds.PriorityClass),
    budgets: origin.informer(kinds.PodDisruptionBudget),
  };
}

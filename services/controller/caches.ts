import { type HttpAddresses, HttpAddressesSchema } from '../../gen/berth/internal/v1/apps_pb.ts';
import type { ObjectMeta } from '../../gen/berth/v1/meta_pb.ts';
import { fromBinary } from '../../libs/basics/codec/codec.ts';
import { HTTP_ADDRESSES } from '../../libs/model/apps/names.ts';
import { createOfferCache, type OfferCache } from '../../libs/model/nodes/offer-cache.ts';
import { PODS } from '../../libs/model/pods/pod-record.ts';
import { createPodCache, type PodCache } from '../../libs/model/pods/pod-table.ts';
import { type AnyObject, allKinds, type Kind, kinds, type ObjectOf } from '../../libs/model/resources/kinds.ts';
import { controllerOf, metaOf } from '../../libs/model/resources/metadata.ts';
import type { Bus } from '../../libs/transport/bus/bus.ts';
import { LOCAL_CLUSTER } from '../../libs/transport/bus/subjects.ts';
import type { FeedFollower } from '../../libs/transport/feed/feed-follower.ts';
import { defineIndex } from '../../libs/transport/feed/indexes.ts';
import { createInformer, type Informer } from '../../libs/transport/feed/informer.ts';
import type { Cache } from '../../libs/transport/manager/term.ts';
import type { StoredKind, StoredObject } from '../../libs/transport/store/objects.ts';
import type { Store } from '../../libs/transport/store/store.ts';

/** Every kind that has an informer. Pods have a cache of their own. */
export const objectKinds: readonly Kind[] = allKinds.filter((kind) => kind !== kinds.Pod);

/** The cluster's state, followed once for all controllers, on standbys too. */
export interface Caches {
  readonly pods: PodCache;
  readonly offers: OfferCache;
  /** Where pods reach api's HTTP side, under the key in HTTP_ADDRESSES. */
  readonly httpAddresses: Informer<HttpAddresses>;
  /** Any kind but Pod. */
  readonly informer: Store['informer'];
  /** The object of this kind and name in the same namespace as `object`. */
  sibling<Of extends Kind>(object: { metadata?: ObjectMeta }, kind: Of, name: string): ObjectOf<Of> | undefined;
  /** The objects of this kind whose controlling owner is `owner`, without a scan. */
  owned<Of extends Kind>(owner: AnyObject, kind: Of): ObjectOf<Of>[];
  /** True if any pod, of whatever owner, is made from the template with this key. */
  isTemplateUsed(key: string): boolean;
  followerOf(collection: string): FeedFollower | undefined;
  readonly all: readonly Cache[];
}

const keysByOwner = defineIndex((object: AnyObject) => [controllerOf(metaOf(object))?.uid]);

function trackTemplateUse(pods: PodCache): Caches['isTemplateUsed'] {
  const users = new Map<string, number>();
  function count(key: string | undefined, change: number): void {
    if (key === undefined) return;
    const total = (users.get(key) ?? 0) + change;
    if (total > 0) users.set(key, total);
    else users.delete(key);
  }
  pods.onChange((_key, next, previous) => {
    if (next?.template === previous?.template) return;
    count(next?.template?.key, 1);
    count(previous?.template?.key, -1);
  });
  return (key) => users.has(key);
}

export function createCaches(store: Store, bus: Bus): Caches {
  const pods = createPodCache((sink) => store.follow(PODS, sink));
  const offers = createOfferCache({ bus, cluster: LOCAL_CLUSTER });
  const httpAddresses = createInformer(
    (sink) => store.follow(HTTP_ADDRESSES.collection, sink),
    ({ value }) => fromBinary(HttpAddressesSchema, value),
  );
  const informers = new Map<string, Informer<AnyObject>>(
    objectKinds.map((kind) => [kind.collection, store.informer(kind)]),
  );
  const informer: Caches['informer'] = <Of extends StoredKind>(kind: Of) =>
    informers.get(kind.collection) as Informer<StoredObject<Of>>;
  return {
    pods,
    offers,
    httpAddresses,
    informer,
    sibling: (object, kind, name) => informer(kind).items.get(`${metaOf(object).namespace}/${name}`),
    owned: (owner, kind) =>
      keysByOwner(informer(kind), metaOf(owner).uid).flatMap((key) => informer(kind).items.get(key) ?? []),
    isTemplateUsed: trackTemplateUse(pods),
    followerOf: (collection) => (collection === PODS ? pods : informers.get(collection)),
    all: [pods, offers, httpAddresses, ...informers.values()],
  };
}

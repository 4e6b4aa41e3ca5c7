import { getOrAdd } from '../../../../libs/basics/collections/maps.ts';
import { PODS, wholePod } from '../../../../libs/model/pods/pod-record.ts';
import { createPodCache, type PodCache } from '../../../../libs/model/pods/pod-table.ts';
import { type AnyObject, type Kind, kinds } from '../../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../../libs/model/resources/metadata.ts';
import type { Labels } from '../../../../libs/model/resources/selectors.ts';
import type { Informer } from '../../../../libs/transport/feed/informer.ts';
import type { Cache } from '../../../../libs/transport/manager/term.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';

/** An object that is put together only if someone wants it. */
export interface Item {
  readonly labels: Labels;
  /** Of a pod. Empty until it is placed. */
  readonly node?: string;
  object(): AnyObject;
}

/** One kind in memory, the same for pods as for the rest. */
export interface View {
  /** In order. */
  keys(): readonly string[];
  get(key: string): Item | undefined;
  onChange(listener: (key: string, previous: Item | undefined) => void, signal: AbortSignal): void;
}

/** Each is followed from its first use, so that api holds only what is asked for, and is caught up on every call. */
export interface Views {
  of(kind: Kind): Promise<View>;
  pods(): Promise<PodCache>;
}

const orders = new WeakMap<object, () => readonly string[]>();

/** Sorted again only once an object has come or gone, or every page of a long list would sort them all. */
function keysInOrder<Held>(items: ReadonlyMap<string, Held>, onChange: Informer<Held>['onChange']): View['keys'] {
  return getOrAdd(orders, items, () => {
    let sorted: string[] | undefined;
    onChange((_key, next, previous) => {
      if (next === undefined || previous === undefined) sorted = undefined;
    });
    return () => (sorted ??= [...items.keys()].sort());
  });
}

function viewOf<Held>(
  items: ReadonlyMap<string, Held>,
  onChange: Informer<Held>['onChange'],
  toItem: (held: Held) => Item,
): View {
  const itemOf = (held: Held | undefined): Item | undefined => (held === undefined ? undefined : toItem(held));
  return {
    keys: keysInOrder(items, onChange),
    get: (key) => itemOf(items.get(key)),
    onChange: (listener, signal) => onChange((key, _next, previous) => listener(key, itemOf(previous)), signal),
  };
}

export function createViews(
  store: Pick<Store, 'follow' | 'informer'>,
  follow: <Followed extends Cache>(cache: Followed) => Followed,
): Views {
  const informers = new Map<Kind, Informer<AnyObject>>();
  let podCache: PodCache | undefined;

  async function pods(): Promise<PodCache> {
    podCache ??= follow(createPodCache((sink) => store.follow(PODS, sink)));
    await podCache.catchUp();
    return podCache;
  }

  return {
    pods,
    async of(kind) {
      if (kind === kinds.Pod) {
        const cache = await pods();
        return viewOf(cache.pods, cache.onChange, (pod) => ({
          labels: pod.labels,
          node: pod.node,
          object: () => wholePod(pod),
        }));
      }
      const informer = informers.get(kind) ?? follow(store.informer(kind));
      informers.set(kind, informer);
      await informer.catchUp();
      return viewOf(informer.items, informer.onChange, (object) => ({
        labels: metaOf(object).labels,
        object: () => object,
      }));
    },
  };
}

import { createScope } from '../../../../../libs/basics/async/wait.ts';
import { rangeOf } from '../../../../../libs/basics/collections/sorted-map.ts';
import { definitionOf } from '../../../../../libs/decisions/kinds/definitions.ts';
import type { KindCaches } from '../../../../../libs/decisions/kinds/requests.ts';
import type { PodRecord } from '../../../../../libs/model/pods/pod-record.ts';
import type { PodCache } from '../../../../../libs/model/pods/pod-table.ts';
import { type AnyObject, type Kind, kindOf, kinds, type ObjectOf } from '../../../../../libs/model/resources/kinds.ts';
import { defineIndex } from '../../../../../libs/transport/feed/indexes.ts';
import type { Informer } from '../../../../../libs/transport/feed/informer.ts';
import type { Store } from '../../../../../libs/transport/store/store.ts';
import type { HistoryLimits } from './history.ts';
import { createObjectWatchCache, createPodWatchCache, type FollowFeed, type WatchCache } from './watch-cache.ts';

const IDLE_MS = 5 * 60_000;

/** Api's copies of the kinds that it is asked for. Every method first waits for the copy to catch up. */
export interface ApiCaches extends KindCaches {
  /** Of Berth's own cluster if `cluster` is empty. The cache is dropped five minutes after its last user's signal. */
  open(kind: Kind, cluster: string, signal: AbortSignal): Promise<WatchCache>;
  /** They are followed from now on. */
  pods(): Promise<PodCache>;
  /** The pods whose "namespace/name" starts with `prefix`, in order. */
  podsUnder(prefix: string): Promise<PodRecord[]>;
}

export interface ApiCachesOptions {
  /** The store for an empty name, and otherwise what pod-source publishes of that attached cluster. */
  feedsOf(cluster: string): Pick<Store, 'follow'>;
  /** Aborts when api stops. */
  lifetime(): AbortSignal;
  readonly historyLimits?: HistoryLimits;
  readonly idleMs?: number;
}

const keysByTerm = defineIndex((object: AnyObject) => definitionOf(kindOf(object)).indexTerms?.(object) ?? []);

interface RunningCache {
  readonly cache: WatchCache;
  readonly scope: AbortController;
  readonly users: Set<AbortSignal>;
  idleTimer?: NodeJS.Timeout;
}

export function createApiCaches({ feedsOf, lifetime, historyLimits, idleMs = IDLE_MS }: ApiCachesOptions): ApiCaches {
  const running = new Map<string, RunningCache>();

  function start(id: string, kind: Kind, cluster: string): RunningCache {
    const scope = createScope(lifetime());
    // With the feed's history, a replica that has just started can continue another replica's lists and watches.
    const follow: FollowFeed = (sink) => feedsOf(cluster).follow(kind.collection, sink, { withHistory: true });
    const cache =
      kind === kinds.Pod
        ? createPodWatchCache(follow, historyLimits)
        : createObjectWatchCache(kind, follow, historyLimits);
    const started: RunningCache = { cache, scope, users: new Set() };
    running.set(id, started);
    void cache.source.run(scope.signal);
    scope.signal.addEventListener('abort', () => running.delete(id));
    return started;
  }

  async function open(kind: Kind, cluster: string, signal: AbortSignal): Promise<WatchCache> {
    const id = `${kind.collection} ${cluster}`;
    const used = running.get(id) ?? start(id, kind, cluster);
    function release(): void {
      used.users.delete(signal);
      if (used.users.size === 0) used.idleTimer = setTimeout(() => used.scope.abort('idle'), idleMs).unref();
    }
    clearTimeout(used.idleTimer);
    if (signal.aborted) release();
    else if (!used.users.has(signal)) {
      used.users.add(signal);
      signal.addEventListener('abort', release);
    }
    await used.cache.source.catchUp();
    return used.cache;
  }

  const informer = async <Of extends Kind>(kind: Of) =>
    (await open(kind, '', lifetime())).source as Informer<ObjectOf<Of>>;
  const openPods = () => open(kinds.Pod, '', lifetime()) as Promise<WatchCache<PodCache>>;
  return {
    open,
    informer,
    async find<Of extends Kind>(kind: Of, terms: readonly string[]) {
      const source = await informer(kind);
      const keys = new Set(terms.flatMap((term) => keysByTerm(source, term)));
      return [...keys].sort().map((key) => source.items.get(key) as ObjectOf<Of>);
    },
    pods: async () => (await openPods()).source,
    async podsUnder(prefix) {
      const { objects, source } = await openPods();
      return Array.from(rangeOf(objects, prefix), ([key]) => source.pods.get(key) as PodRecord);
    },
  };
}

import { createSortedMap, type SortedMap } from '../../../../../libs/basics/collections/sorted-map.ts';
import { type PodRecord, wholePod } from '../../../../../libs/model/pods/pod-record.ts';
import { createPodCache, type PodCache } from '../../../../../libs/model/pods/pod-table.ts';
import type { AnyObject, Kind } from '../../../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../../../libs/model/resources/metadata.ts';
import type { FeedFollower, FeedSink } from '../../../../../libs/transport/feed/feed-follower.ts';
import type { FeedEntry } from '../../../../../libs/transport/feed/feed-source.ts';
import { createInformer, type Informer } from '../../../../../libs/transport/feed/informer.ts';
import { decodeObject } from '../../../../../libs/transport/store/objects.ts';
import {
  type CachedObject,
  createHistory,
  endOf,
  expired,
  type History,
  type HistoryLimits,
  type ObjectChange,
} from './history.ts';

/** An allowance for a pod's binding and status. */
const POD_STATUS_BYTES = 512;
const PAGED_STATES_MAX = 16;
const PAGED_STATE_IDLE_MS = 60_000;

export type ObjectsByKey = SortedMap<CachedObject>;
export type FollowFeed = (sink: FeedSink) => FeedFollower;

export interface CacheSubscriber {
  /** The changes of one revision. */
  onChanges(changes: readonly ObjectChange[]): void;
  /** The cache has moved on by changes that it did not see one by one, and its history has begun again. */
  onReset(): void;
}

/** One kind in memory, in order of key and with its recent history. Lists and watches are served from it. */
export interface WatchCache<Source = FeedFollower> {
  /** The informer or pod cache that feeds it. */
  readonly source: Source;
  /** The current state, which changes in place. */
  readonly objects: ObjectsByKey;
  revision(): bigint;
  history(): History;
  /** A copy that does not change. Throws if the revision has expired. */
  stateAt(revision: bigint): ObjectsByKey;
  /** Keeps what `stateAt` gave for a list's next page, which then needs no history. */
  keepForPaging(revision: bigint, state: ObjectsByKey): void;
  subscribe(subscriber: CacheSubscriber, signal: AbortSignal): void;
}

function* byRevision(entries: readonly FeedEntry[]): Generator<[bigint, FeedEntry[]]> {
  let start = 0;
  for (const [index, { revision }] of entries.entries()) {
    if (entries[index + 1]?.revision === revision) continue;
    yield [revision, entries.slice(start, index + 1)];
    start = index + 1;
  }
}

type Update = Pick<ObjectChange, 'key' | 'previous' | 'next'>;

/** Numbers a revision's changes as every other replica does. An object that replaces another makes two. */
function numbered(updates: Update[], revision: bigint): ObjectChange[] {
  const steps = updates
    .sort((a, b) => (a.key < b.key ? -1 : 1))
    .flatMap((update) => {
      const { previous, next } = update;
      if (!previous || !next || previous.uid === next.uid) return update;
      return [
        { ...update, next: undefined },
        { ...update, previous: undefined },
      ];
    });
  return steps.map((step, index) => ({ ...step, revision, index: index + 1 < steps.length ? index : Infinity }));
}

function createWatchCache<Held extends object, Source extends FeedFollower & Pick<Informer<Held>, 'onChange'>>(
  follow: FollowFeed,
  createSource: (follow: FollowFeed) => Source,
  toCached: (held: Held) => CachedObject,
  limits: HistoryLimits | undefined,
): WatchCache<Source> {
  const objects = createSortedMap<CachedObject>();
  const subscribers = new Set<CacheSubscriber>();
  const paged = new Map<bigint, { state: ObjectsByKey; timer: NodeJS.Timeout }>();
  let revision = 0n;
  let history: History | undefined;
  /** What the source has reported of the entries that it is being given. */
  let updates: Update[] = [];

  function forgetPaged(at: bigint): void {
    clearTimeout(paged.get(at)?.timer);
    paged.delete(at);
  }

  /** The feed has sent everything: at the start, from a new leader, or because this follower was too far behind. */
  function relisted(at: bigint): void {
    if (history && updates.length === 0 && at >= revision) history.skip(revision, at);
    else {
      history = createHistory(at, limits);
      for (const subscriber of subscribers) subscriber.onReset();
    }
  }

  function changed(at: bigint): void {
    const changes = numbered(updates, at);
    history?.append(changes);
    for (const subscriber of subscribers) subscriber.onChanges(changes);
  }

  // The source is given one revision at a time, since it would merge an object's changes within a batch.
  const source = createSource((sink) =>
    follow((entries, whole) => {
      for (const [at, part] of whole ? [[source.position().revision, entries] as const] : byRevision(entries)) {
        sink(part, whole);
        (whole ? relisted : changed)(at);
        revision = at;
        updates = [];
      }
    }),
  );
  source.onChange((key, held, heldBefore) => {
    const next = held && toCached(held);
    if (next) objects.set(key, next);
    else objects.delete(key);
    updates.push({ key, previous: heldBefore && toCached(heldBefore), next });
  });

  const currentHistory = (): History => history ?? createHistory(revision);
  return {
    source,
    objects,
    revision: () => revision,
    history: currentHistory,
    stateAt(at) {
      const kept = paged.get(at)?.state;
      if (kept) return kept;
      if (!currentHistory().covers(endOf(at))) throw expired(endOf(at));
      const state = objects.clone();
      for (const { key, previous } of currentHistory().after(endOf(at)).reverse()) {
        if (previous) state.set(key, previous);
        else state.delete(key);
      }
      return state;
    },
    keepForPaging(at, state) {
      forgetPaged(at);
      const [leastRecent] = paged.keys();
      if (leastRecent !== undefined && paged.size === PAGED_STATES_MAX) forgetPaged(leastRecent);
      paged.set(at, { state, timer: setTimeout(() => paged.delete(at), PAGED_STATE_IDLE_MS).unref() });
    },
    subscribe(subscriber, signal) {
      if (signal.aborted) return;
      subscribers.add(subscriber);
      signal.addEventListener('abort', () => subscribers.delete(subscriber));
    },
  };
}

export function createPodWatchCache(follow: FollowFeed, limits?: HistoryLimits): WatchCache<PodCache> {
  const toCached = (pod: PodRecord): CachedObject => ({
    uid: pod.metadata.uid,
    labels: pod.labels,
    node: pod.node,
    bytes: pod.entry.value.length + POD_STATUS_BYTES,
    object: () => wholePod(pod),
  });
  return createWatchCache(follow, createPodCache, toCached, limits);
}

/** For any kind but Pod. */
export function createObjectWatchCache(
  kind: Kind,
  follow: FollowFeed,
  limits?: HistoryLimits,
): WatchCache<Informer<AnyObject>> {
  const sizes = new WeakMap<AnyObject, number>();
  function decode(entry: FeedEntry): AnyObject {
    const object = decodeObject(kind, entry);
    sizes.set(object, entry.value.length);
    return object;
  }
  function toCached(object: AnyObject): CachedObject {
    const { uid, labels } = metaOf(object);
    return { uid, labels, bytes: sizes.get(object) ?? 0, object: () => object };
  }
  return createWatchCache(follow, (followFeed) => createInformer(followFeed, decode), toCached, limits);
}

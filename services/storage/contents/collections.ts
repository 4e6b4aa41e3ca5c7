import type { Key, ListRequest } from '../../../gen/berth/internal/v1/storage_pb.ts';
import { getOrAdd } from '../../../libs/basics/collections/maps.ts';
import { createSortedMap, rangeOf, type SortedMap } from '../../../libs/basics/collections/sorted-map.ts';
import { invalid } from '../../../libs/basics/errors/berth-error.ts';
import { type Labels, matchesSelector, parseSelector } from '../../../libs/model/resources/selectors.ts';
import type { Bus } from '../../../libs/transport/bus/bus.ts';
import { subjects } from '../../../libs/transport/bus/subjects.ts';
import {
  createFeedSource,
  entryBytes,
  type FeedEntry,
  type FeedPosition,
  type FeedSource,
} from '../../../libs/transport/feed/feed-source.ts';
import type { StoredValue } from './envelopes.ts';

/** The collections whose values never travel on the bus. */
const CONFIDENTIAL = new Set(['secrets', 'credentials', 'operation-results', 'audit']);
const RESPONSE_MAX_BYTES = 4 * 1024 * 1024;
const DEFAULT_PAGE_SIZE = 500;
const SORTED_UPDATES_MIN = 1_000;

export interface StoredEntry extends FeedEntry {
  readonly labels: Labels;
}

/** Everything that is on disk, held in memory for one term. Each collection is a feed. */
export interface Collections {
  names(): string[];
  feed(collection: string): FeedSource<StoredEntry>;
  get(collection: string, key: string): StoredEntry | undefined;
  /** Stops early once the answer is large. */
  getMany(keys: readonly Key[]): Partial<FeedEntry>[];
  list(request: ListRequest): { entries: StoredEntry[]; more: boolean; revision: bigint };
  /** Applies and publishes changes that are already on disk. */
  append(collection: string, changes: readonly StoredEntry[]): void;
  beat(): void;
}

export function checkCollectionName(collection: string): void {
  if (/^[a-z][a-z0-9-]{0,62}$/.test(collection)) return;
  invalid(`${JSON.stringify(collection)} is not a collection's name`);
}

export function backendKey(collection: string, key: string): string {
  return `${collection}/${key}`;
}

function applyTo(map: SortedMap<StoredEntry>, changes: Iterable<StoredEntry>): SortedMap<StoredEntry> {
  for (const entry of changes) {
    if (entry.deleted) map.delete(entry.key);
    else map.set(entry.key, entry);
  }
  return map;
}

export async function loadCollections(
  stored: AsyncIterable<readonly [path: string, contents: StoredValue]>,
  bus: Bus,
  start: FeedPosition,
): Promise<Collections> {
  const feeds = new Map<string, FeedSource<StoredEntry>>();
  /**
   * A collection is put in order when it is listed, and commits keep it so. They stop once that has cost more than sorting
   * it again would, so a collection that is rarely listed does not slow them.
   */
  const sorted = new Map<string, { entries: SortedMap<StoredEntry>; updatesLeft: number }>();

  function addFeed(collection: string, initial: readonly StoredEntry[]): FeedSource<StoredEntry> {
    checkCollectionName(collection);
    const subject = subjects.changes(collection);
    const feed = createFeedSource({ bus, subject, ...start, initial, confidential: CONFIDENTIAL.has(collection) });
    feeds.set(collection, feed);
    return feed;
  }

  const loaded = new Map<string, StoredEntry[]>();
  for await (const [path, { revision, value, labels }] of stored) {
    const collection = path.slice(0, path.indexOf('/'));
    const entries = getOrAdd(loaded, collection, () => []);
    entries.push({ key: path.slice(collection.length + 1), value, revision, labels, deleted: false });
  }
  for (const [collection, entries] of loaded) addFeed(collection, entries);
  loaded.clear();

  const feed = (collection: string): FeedSource<StoredEntry> => feeds.get(collection) ?? addFeed(collection, []);

  function sortedEntriesOf(collection: string): SortedMap<StoredEntry> {
    const entries = sorted.get(collection)?.entries ?? applyTo(createSortedMap(), feed(collection).entries.values());
    sorted.set(collection, { entries, updatesLeft: entries.size + SORTED_UPDATES_MIN });
    return entries;
  }

  return {
    names: () => [...feeds.keys()],
    feed,
    get: (collection, key) => feeds.get(collection)?.entries.get(key),
    getMany(keys) {
      const found: Partial<FeedEntry>[] = [];
      let bytes = 0;
      for (const { collection, key } of keys) {
        const entry = feeds.get(collection)?.entries.get(key);
        found.push(entry ?? { deleted: true });
        bytes += entry ? entryBytes(entry) : 0;
        if (bytes >= RESPONSE_MAX_BYTES) break;
      }
      return found;
    },
    list({ collection, prefix, labelSelector, after, limit }) {
      const selector = parseSelector(labelSelector);
      const revision = feed(collection).revision();
      const entries: StoredEntry[] = [];
      let bytes = 0;
      for (const [, entry] of rangeOf(sortedEntriesOf(collection), prefix, after)) {
        if (!matchesSelector(selector, entry.labels)) continue;
        const full = entries.length >= (limit > 0 ? limit : DEFAULT_PAGE_SIZE) || bytes >= RESPONSE_MAX_BYTES;
        if (full) return { entries, more: true, revision };
        entries.push(entry);
        bytes += entryBytes(entry);
      }
      return { entries, more: false, revision };
    },
    append(collection, changes) {
      const inOrder = sorted.get(collection);
      if (inOrder && inOrder.updatesLeft >= changes.length) {
        inOrder.updatesLeft -= changes.length;
        applyTo(inOrder.entries, changes);
      } else sorted.delete(collection);
      feed(collection).append(changes);
    },
    beat() {
      for (const source of feeds.values()) source.beat();
    },
  };
}

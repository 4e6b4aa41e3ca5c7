import type { MessageInitShape } from '@bufbuild/protobuf';
import { BatchSchema, type SyncResponseSchema } from '../../../gen/berth/internal/v1/feed_pb.ts';
import { chunksOf } from '../../basics/async/chunks.ts';
import { toBinary } from '../../basics/codec/codec.ts';
import { type Bus, MESSAGE_MAX_BYTES } from '../bus/bus.ts';

/** How often an idle feed repeats its position. */
export const FEED_BEAT_MS = 1_000;
const SYNC_CHUNK_BYTES = 1024 * 1024;
const HISTORY_MAX_BYTES = 8 * 1024 * 1024;
const BATCH_HEADER_BYTES = 64;

export interface FeedEntry {
  readonly key: string;
  readonly value: Uint8Array;
  readonly revision: bigint;
  readonly deleted: boolean;
}

export interface FeedPosition {
  readonly term: bigint;
  readonly revision: bigint;
}

/** The sending side of a feed, for one leadership term: its current entries and its recent changes. */
export interface FeedSource<Entry extends FeedEntry = FeedEntry> {
  readonly entries: ReadonlyMap<string, Entry>;
  revision(): bigint;
  /** Applies and publishes changes, in order of revision. Entries of one revision reach a follower together. */
  append(changes: readonly Entry[]): void;
  /** Repeats the position if nothing was published since the last beat. Call it every FEED_BEAT_MS. */
  beat(): void;
  /** Answers FeedService's Sync. */
  sync(from: FeedPosition & { readonly withHistory?: boolean }): Iterable<MessageInitShape<typeof SyncResponseSchema>>;
}

export interface FeedSourceOptions<Entry> extends FeedPosition {
  readonly bus: Bus;
  readonly subject: string;
  readonly initial?: Iterable<Entry>;
  /** Publish only positions, so that values travel over gRPC alone. */
  readonly confidential?: boolean;
  readonly historyMaxBytes?: number;
}

/** An upper bound on an entry's encoded size. */
export function entryBytes(entry: FeedEntry): number {
  return Buffer.byteLength(entry.key) + entry.value.length + 32;
}

/** What one transaction changed. */
interface Revision {
  readonly revision: bigint;
  readonly entries: FeedEntry[];
  /** What the keys that existed held before, so that the change can be undone. */
  replaced: FeedEntry[] | undefined;
  bytes: number;
  /** Counts the larger of each old and new value, so that history cannot hold on to unlimited deleted ones. */
  historyBytes: number;
}

export function createFeedSource<Entry extends FeedEntry>(options: FeedSourceOptions<Entry>): FeedSource<Entry> {
  const { bus, subject, term, confidential = false, historyMaxBytes = HISTORY_MAX_BYTES } = options;
  const entries = new Map<string, Entry>();
  for (const entry of options.initial ?? []) entries.set(entry.key, entry);
  let revision = options.revision;
  let history: Revision[] = [];
  let historyBytes = 0;
  /** History holds every change after this revision. */
  let historyStart = revision;
  let idle = true;

  function publishPosition(): void {
    bus.publish(subject, toBinary(BatchSchema, { term, previous: revision, revision }));
  }

  /** Updates `entries`, and returns the changes by revision. */
  function apply(changed: readonly Entry[]): Revision[] {
    const changes: Revision[] = [];
    for (const entry of changed) {
      let change = changes.at(-1);
      if (change?.revision === entry.revision) change.entries.push(entry);
      else {
        change = { revision: entry.revision, entries: [entry], replaced: undefined, bytes: 0, historyBytes: 0 };
        changes.push(change);
      }
      const replaced = entries.get(entry.key);
      if (entry.deleted) entries.delete(entry.key);
      else entries.set(entry.key, entry);
      const bytes = entryBytes(entry);
      if (replaced && change.replaced) change.replaced.push(replaced);
      else if (replaced) change.replaced = [replaced];
      change.bytes += bytes;
      change.historyBytes += Math.max(bytes, replaced?.value.length ?? 0);
    }
    return changes;
  }

  function remember(changes: readonly Revision[]): void {
    for (const change of changes) {
      history.push(change);
      historyBytes += change.historyBytes;
    }
    if (historyBytes <= historyMaxBytes) return;
    // Dropping half at a time keeps the cost of each append constant.
    let dropped = 0;
    for (const change of history) {
      if (historyBytes <= historyMaxBytes / 2) break;
      historyBytes -= change.historyBytes;
      historyStart = change.revision;
      dropped++;
    }
    history = history.slice(dropped);
  }

  function changesAfter(start: bigint): FeedEntry[] {
    const first = history.findLastIndex((change) => change.revision <= start) + 1;
    return history.slice(first).flatMap((change) => change.entries);
  }

  function entriesAtHistoryStart(): Iterable<FeedEntry> {
    const undone = new Map<string, FeedEntry | undefined>();
    for (const change of history) {
      for (const entry of change.replaced ?? []) if (!undone.has(entry.key)) undone.set(entry.key, entry);
      for (const { key } of change.entries) if (!undone.has(key)) undone.set(key, undefined);
    }
    const unchanged = [...entries.values()].filter(({ key }) => !undone.has(key));
    return [...unchanged, ...undone.values()].filter((entry) => entry !== undefined);
  }

  function responses(sent: Iterable<FeedEntry>, position: { revision: bigint; whole: boolean }) {
    const [first = [], ...rest] = chunksOf(sent, SYNC_CHUNK_BYTES, entryBytes);
    return [first, ...rest].map((chunk) => ({ term, ...position, entries: chunk }));
  }

  return {
    entries,
    revision: () => revision,
    append(changed) {
      const changes = apply(changed);
      remember(changes);
      const limit = MESSAGE_MAX_BYTES - BATCH_HEADER_BYTES;
      for (const batch of chunksOf(changes, limit, (change) => change.bytes)) {
        const previous = revision;
        revision = batch.at(-1)?.revision ?? revision;
        idle = false;
        // Followers take a new position without its entries for a gap, and fetch the entries over gRPC.
        if (confidential || batch.some((change) => change.bytes > limit)) publishPosition();
        else {
          const sent = batch.flatMap((change) => change.entries);
          bus.publish(subject, toBinary(BatchSchema, { term, previous, revision, entries: sent }));
        }
      }
    },
    beat() {
      if (idle) publishPosition();
      idle = true;
    },
    sync(from) {
      const isInHistory = from.term === term && from.revision >= historyStart && from.revision <= revision;
      if (isInHistory) return responses(changesAfter(from.revision), { revision, whole: false });
      if (!from.withHistory) return responses(entries.values(), { revision, whole: true });
      return [
        ...responses(entriesAtHistoryStart(), { revision: historyStart, whole: true }),
        ...responses(changesAfter(historyStart), { revision, whole: false }),
      ];
    },
  };
}

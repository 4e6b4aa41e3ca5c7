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
  sync(from: FeedPosition): Iterable<MessageInitShape<typeof SyncResponseSchema>>;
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

interface Change {
  readonly revision: bigint;
  readonly entries: FeedEntry[];
  bytes: number;
}

function groupByRevision(entries: readonly FeedEntry[]): Change[] {
  const changes: Change[] = [];
  for (const entry of entries) {
    const last = changes.at(-1);
    if (last?.revision === entry.revision) {
      last.entries.push(entry);
      last.bytes += entryBytes(entry);
    } else changes.push({ revision: entry.revision, entries: [entry], bytes: entryBytes(entry) });
  }
  return changes;
}

export function createFeedSource<Entry extends FeedEntry>(options: FeedSourceOptions<Entry>): FeedSource<Entry> {
  const { bus, subject, term, confidential = false, historyMaxBytes = HISTORY_MAX_BYTES } = options;
  const entries = new Map<string, Entry>();
  for (const entry of options.initial ?? []) entries.set(entry.key, entry);
  let revision = options.revision;
  let history: Change[] = [];
  let historyBytes = 0;
  /** History holds every change after this revision. */
  let historyStart = revision;
  let idle = true;

  function publishPosition(): void {
    bus.publish(subject, toBinary(BatchSchema, { term, previous: revision, revision }));
  }

  function remember(changes: readonly Change[]): void {
    for (const change of changes) {
      history.push(change);
      historyBytes += change.bytes;
    }
    if (historyBytes <= historyMaxBytes) return;
    // Dropping half at a time keeps the cost of each append constant.
    let dropped = 0;
    for (const change of history) {
      if (historyBytes <= historyMaxBytes / 2) break;
      historyBytes -= change.bytes;
      historyStart = change.revision;
      dropped++;
    }
    history = history.slice(dropped);
  }

  return {
    entries,
    revision: () => revision,
    append(changed) {
      for (const entry of changed) {
        if (entry.deleted) entries.delete(entry.key);
        else entries.set(entry.key, entry);
      }
      const changes = groupByRevision(changed);
      remember(changes);
      const limit = MESSAGE_MAX_BYTES - BATCH_HEADER_BYTES;
      for (const batch of chunksOf(changes, limit, (change) => change.bytes)) {
        const previous = revision;
        revision = batch.at(-1)?.revision ?? revision;
        idle = false;
        // A position alone shows followers a gap, which they fill over gRPC.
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
      const whole = from.term !== term || from.revision < historyStart || from.revision > revision;
      const missed = whole
        ? [...entries.values()]
        : history
            .slice(history.findLastIndex((change) => change.revision <= from.revision) + 1)
            .flatMap((change) => change.entries);
      const chunks = missed.length === 0 ? [[]] : [...chunksOf(missed, SYNC_CHUNK_BYTES, entryBytes)];
      return chunks.map((chunk) => ({ term, revision, whole, entries: chunk }));
    },
  };
}

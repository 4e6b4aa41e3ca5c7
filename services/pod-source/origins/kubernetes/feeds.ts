import { feedOf, PUBLISHED_KINDS } from '../../../../libs/client/kubernetes/pod-source-feeds.ts';
import type { Kind } from '../../../../libs/model/resources/kinds.ts';
import type { Bus } from '../../../../libs/transport/bus/bus.ts';
import { createFeedSource, type FeedEntry, type FeedSource } from '../../../../libs/transport/feed/feed-source.ts';

const NOTHING = new Uint8Array();

/** A new value for a key, or undefined to delete it. */
export type FeedChange = readonly [key: string, value: Uint8Array | undefined];

/** The feeds of one attached cluster. */
export interface ClusterFeeds {
  /** The changes reach followers together, once the running code yields. A value equal to the last is dropped. */
  put(kind: Kind, changes: readonly FeedChange[]): void;
  flush(): void;
  /** Starts to publish. Call it once all is listed, or a follower would take a part of the cluster for the whole. */
  open(): void;
  beat(): void;
  source(name: string): FeedSource | undefined;
}

export function createFeeds(options: { bus: Bus; cluster: string; term: bigint; signal: AbortSignal }): ClusterFeeds {
  const { bus, cluster, term, signal } = options;
  // A link can start again within a term, and must then not repeat a revision of the last one.
  let revision = BigInt(Math.round(performance.timeOrigin + performance.now())) * 1_000_000n;
  const feeds = new Map(
    PUBLISHED_KINDS.map((kind) => [
      kind,
      { ...feedOf(cluster, kind.collection), latest: new Map<string, FeedEntry>(), due: [] as FeedEntry[] },
    ]),
  );
  const sources = new Map<string, FeedSource>();
  let flushing: NodeJS.Immediate | undefined;

  function flush(): void {
    clearImmediate(flushing);
    flushing = undefined;
    if (signal.aborted) return;
    for (const { feed, due } of feeds.values()) {
      const entries = due.splice(0);
      if (entries.length > 0) sources.get(feed)?.append(entries);
    }
  }

  return {
    flush,
    put(kind, changes) {
      const feed = feeds.get(kind);
      if (feed === undefined) return;
      revision++;
      for (const [key, value] of changes) {
        const known = feed.latest.get(key)?.value;
        if (value === undefined || known === undefined ? value === known : Buffer.compare(value, known) === 0) continue;
        const entry = { key, value: value ?? NOTHING, revision, deleted: value === undefined };
        if (entry.deleted) feed.latest.delete(key);
        else feed.latest.set(key, entry);
        feed.due.push(entry);
        flushing ??= setImmediate(flush);
      }
    },
    open() {
      flush();
      for (const { feed, subject, latest } of feeds.values()) {
        sources.set(feed, createFeedSource({ bus, subject, term, revision, initial: latest.values() }));
      }
    },
    beat() {
      for (const source of sources.values()) source.beat();
    },
    source: (name) => sources.get(name),
  };
}

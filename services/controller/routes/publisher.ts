import type { Bus } from '../../../libs/transport/bus/bus.ts';
import { subjects } from '../../../libs/transport/bus/subjects.ts';
import { createFeedSource, type FeedEntry, type FeedSource } from '../../../libs/transport/feed/feed-source.ts';

const NO_VALUE = new Uint8Array();

/** Gathers writes to the routes feed, and publishes those that change something. */
export interface Publisher {
  write(key: string, value: Uint8Array | undefined): void;
  /** Starts the feed with what has been written so far. Later writes are published in a microtask. */
  open(): FeedSource;
}

export function createPublisher(bus: Bus, term: { id: bigint; signal: AbortSignal }): Publisher {
  const pending = new Map<string, Uint8Array | undefined>();
  let source: FeedSource | undefined;

  /** All changes share one revision, so a router never sees a Service's old pods leave before the new ones arrive. */
  function takeChanges(revision: bigint): FeedEntry[] {
    const changes: FeedEntry[] = [];
    for (const [key, value] of pending) {
      const held = source?.entries.get(key)?.value;
      if (held && value ? Buffer.compare(held, value) === 0 : held === value) continue;
      changes.push({ key, value: value ?? NO_VALUE, revision, deleted: value === undefined });
    }
    pending.clear();
    return changes;
  }

  function flush(): void {
    if (!term.signal.aborted) source?.append(takeChanges(source.revision() + 1n));
  }

  return {
    write(key, value) {
      if (source && pending.size === 0) queueMicrotask(flush);
      pending.set(key, value);
    },
    open() {
      const initial = takeChanges(1n);
      source = createFeedSource({ bus, subject: subjects.routes, term: term.id, revision: 1n, initial });
      return source;
    },
  };
}

import { FeedService, SyncResponseSchema } from '../../../gen/berth/internal/v1/feed_pb.ts';
import { createLimiter } from '../../basics/async/limiter.ts';
import { createDeferred, sleep, untilAborted } from '../../basics/async/wait.ts';
import { createWakeup } from '../../basics/async/wakeup.ts';
import { fromBinary, toBinary } from '../../basics/codec/codec.ts';
import { messageOf } from '../../basics/errors/berth-error.ts';
import { readIfPresent, writePrivateFile } from '../../basics/files/private-files.ts';
import type { Logger } from '../../basics/process/logger.ts';
import type { Bus } from '../../transport/bus/bus.ts';
import { subjects } from '../../transport/bus/subjects.ts';
import { createFeedFollower } from '../../transport/feed/feed-follower.ts';
import { type Channel, createClient } from '../../transport/rpc/client.ts';
import { createRouteTable, ROUTES, type RouteChanges, type RouteTable } from './route-table.ts';

const SAVE_RETRY_MS = 10_000;
const SAVE_PERIOD_MS = 1_000;

/** A machine's copy of the routes feed. It is saved to a file, so it survives a restart while disconnected. */
export interface RoutesCache {
  readonly table: RouteTable;
  /** Resolves once there are routes to serve, from the file or from the feed. */
  readonly loaded: Promise<void>;
  onChange(listener: (changes: RouteChanges) => void): void;
  /** Resolves once the routes, as they are now, are on disk, or have failed to be written. */
  flush(): Promise<void>;
  /** Follows the feed and saves it, until `signal` aborts. */
  run(signal: AbortSignal): Promise<void>;
}

/** For a second user in the same process. The cache's owner follows the feed, and must outlast it. */
export const borrowRoutes = (cache: RoutesCache): RoutesCache => ({ ...cache, run: untilAborted });

interface RoutesCacheOptions {
  readonly bus: Bus;
  /** To api. */
  readonly channel: Channel;
  readonly file: string;
  readonly log: Logger;
}

export async function openRoutesCache({ bus, channel, file, log }: RoutesCacheOptions): Promise<RoutesCache> {
  const table = createRouteTable();
  const loaded = createDeferred();
  const listeners: ((changes: RouteChanges) => void)[] = [];
  const changed = createWakeup();
  let unsaved = false;

  try {
    const saved = await readIfPresent(file);
    if (saved) {
      table.apply(fromBinary(SyncResponseSchema, saved).entries, true);
      loaded.resolve();
    }
  } catch (error) {
    table.apply([], true);
    log.warn({ file, reason: messageOf(error) }, 'cannot read the saved routes; waiting for fresh ones');
  }

  const follower = createFeedFollower({
    bus,
    subject: subjects.routes,
    feed: ROUTES,
    client: createClient(FeedService, channel),
    log,
    sink(entries, whole) {
      const changes = table.apply(entries, whole);
      for (const listener of listeners) listener(changes);
      loaded.resolve();
      unsaved = true;
      changed.notify();
    },
  });

  const oneAtATime = createLimiter(1);
  const save = (): Promise<void> => oneAtATime(write);

  async function write(): Promise<void> {
    if (!unsaved) return;
    unsaved = false;
    try {
      await writePrivateFile(file, toBinary(SyncResponseSchema, { entries: [...table.entries.values()] }));
    } catch (error) {
      // A full disk must not stop traffic.
      unsaved = true;
      log.warn({ file, reason: messageOf(error) }, 'cannot save the routes');
    }
  }

  async function keepSaved(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      await changed.wait(signal, unsaved ? SAVE_RETRY_MS : undefined);
      await save();
      await sleep(SAVE_PERIOD_MS, signal);
    }
    await save();
  }

  return {
    table,
    loaded: loaded.promise,
    onChange: (listener) => listeners.push(listener),
    flush: save,
    async run(signal) {
      await Promise.all([follower.run(signal), keepSaved(signal)]);
    },
  };
}

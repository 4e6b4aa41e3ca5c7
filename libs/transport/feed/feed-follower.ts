import {
  type Batch,
  BatchSchema,
  type FeedService,
  type SyncResponse,
} from '../../../gen/berth/internal/v1/feed_pb.ts';
import { backoffMs, createDeferred, type Deferred, sleep } from '../../basics/async/wait.ts';
import { createWakeup } from '../../basics/async/wakeup.ts';
import { fromBinary } from '../../basics/codec/codec.ts';
import { BerthError, messageOf } from '../../basics/errors/berth-error.ts';
import { metrics } from '../../basics/metrics/metrics.ts';
import type { Logger } from '../../basics/process/logger.ts';
import type { Bus } from '../bus/bus.ts';
import type { Cache } from '../manager/term.ts';
import type { Client } from '../rpc/client.ts';
import { FEED_BEAT_MS, type FeedEntry, type FeedPosition } from './feed-source.ts';

const SILENCE_MAX_MS = 3 * FEED_BEAT_MS;
const SYNC_TIMEOUT_MS = 60_000;
const RETRY = { firstMs: 10, maxMs: 500 };
const BUFFERED_BATCHES_MAX = 256;
/** How long a writer waits for the bus to bring its own write back before it asks over gRPC. */
const ECHO_WAIT_MS = 100;

/** Takes a feed's changes in order. With `whole`, the entries replace everything held so far. */
export type FeedSink = (entries: readonly FeedEntry[], whole: boolean) => void;

export interface FeedFollower extends Cache {
  /** The position that the sink has reached. While the sink runs, this includes the entries that it was given. */
  position(): FeedPosition;
  /** Resolves once the sink has seen the effects of the commit that returned `revision`. */
  reach(revision: bigint): Promise<void>;
}

export interface FeedStartOptions {
  /** Starts from the oldest state that the source can still give, and replays the changes since. */
  readonly withHistory?: boolean;
}

export interface FeedFollowerOptions extends FeedStartOptions {
  readonly bus: Bus;
  readonly subject: string;
  readonly feed: string;
  readonly client: Client<typeof FeedService>;
  readonly sink: FeedSink;
  readonly log: Logger;
}

/** Lists over gRPC, then follows the bus, and goes back to gRPC at any gap, new term or long silence. */
export function createFeedFollower(options: FeedFollowerOptions): FeedFollower {
  const { bus, subject, feed, client, sink, log } = options;
  const wakeup = createWakeup();
  let position: FeedPosition = { term: 0n, revision: 0n };
  let behind = true;
  let lastBatchAtMs = 0;
  let stopped = false;
  /** Batches that came while a sync was due or under way. */
  let buffered: Batch[] = [];
  let awaitingSync: Deferred<void>[] = [];
  const awaitingRevision = new Set<{ revision: bigint; done: Deferred<void> }>();

  function requestSync(): void {
    behind = true;
    wakeup.notify();
  }

  function advance(to: FeedPosition, entries: readonly FeedEntry[], whole: boolean): void {
    position = { term: to.term, revision: to.revision };
    try {
      if (whole || entries.length > 0) sink(entries, whole);
    } catch (error) {
      // The sink may hold half of the change, so start it again from everything.
      position = { term: 0n, revision: 0n };
      requestSync();
      throw error;
    }
    for (const waiter of awaitingRevision) if (waiter.revision <= to.revision) waiter.done.resolve();
  }

  function receive(batch: Batch): void {
    if (batch.term < position.term) return;
    // A batch from behind does not count as a sign of life. A follower that a false batch has put ahead of its source
    // therefore times out, and syncs.
    if (batch.term > position.term || batch.revision >= position.revision) lastBatchAtMs = performance.now();
    if (behind) {
      if (buffered.push(batch) > BUFFERED_BATCHES_MAX) buffered.shift();
    } else if (batch.term > position.term || batch.previous > position.revision) {
      // A batch without entries is no loss: the source may have kept a secret or large change off the bus.
      if (batch.term === position.term && batch.entries.length > 0) metrics.feedGaps.inc();
      requestSync();
    } else if (batch.revision > position.revision) {
      const unseen = batch.entries.filter((entry) => entry.revision > position.revision);
      advance(batch, unseen, false);
    }
  }

  async function sync(signal: AbortSignal): Promise<void> {
    /** The whole feed, changes to it, or the one and then the other. */
    const parts: SyncResponse[] = [];
    const request = { feed, ...position, withHistory: options.withHistory };
    for await (const response of client.sync(request, { signal, timeoutMs: SYNC_TIMEOUT_MS })) {
      const part = parts.at(-1);
      if (part?.whole !== response.whole) parts.push(response);
      else for (const entry of response.entries) part.entries.push(entry);
    }
    if (parts[0] === undefined || parts[0].term < position.term)
      throw new BerthError('Unavailable', 'a former leader answered');
    for (const part of parts) advance(part, part.entries, part.whole);
    lastBatchAtMs = performance.now();
    behind = false;
    const replay = buffered;
    buffered = [];
    for (const batch of replay) receive(batch);
  }

  async function keepUp(signal: AbortSignal): Promise<void> {
    for (let failures = 0; !signal.aborted; ) {
      if (!behind && awaitingSync.length === 0 && performance.now() - lastBatchAtMs < SILENCE_MAX_MS) {
        await wakeup.wait(signal, SILENCE_MAX_MS);
        continue;
      }
      // Only a sync that starts after a catchUp call can answer it.
      const answered = awaitingSync;
      awaitingSync = [];
      behind = true;
      try {
        await sync(signal);
        for (const waiter of answered) waiter.resolve();
        failures = 0;
      } catch (error) {
        awaitingSync.push(...answered);
        if (++failures === 10)
          log.warn({ feed, reason: messageOf(error) }, 'cannot catch up with a feed; still trying');
        await sleep(backoffMs(failures, RETRY), signal);
      }
    }
  }

  const stoppedError = (): BerthError => new BerthError('Cancelled', `the ${feed} feed is no longer followed`);

  async function catchUp(): Promise<void> {
    if (stopped) throw stoppedError();
    const done = createDeferred();
    awaitingSync.push(done);
    wakeup.notify();
    await done.promise;
  }

  return {
    position: () => position,
    async run(signal) {
      stopped = false;
      const unsubscribe = bus.subscribe(subject, ({ data }) => receive(fromBinary(BatchSchema, data)));
      try {
        await keepUp(signal);
      } finally {
        unsubscribe();
        stopped = true;
        behind = true;
        for (const waiter of awaitingSync.splice(0)) waiter.reject(stoppedError());
        for (const { done } of awaitingRevision) done.reject(stoppedError());
      }
    },
    catchUp,
    async reach(revision) {
      if (position.revision >= revision) return;
      if (stopped) throw stoppedError();
      const waiter = { revision, done: createDeferred() };
      awaitingRevision.add(waiter);
      const timer = setTimeout(() => catchUp().then(waiter.done.resolve, waiter.done.reject), ECHO_WAIT_MS);
      try {
        await waiter.done.promise;
      } finally {
        clearTimeout(timer);
        awaitingRevision.delete(waiter);
      }
    },
  };
}

import assert from 'node:assert';
import type { Limiter } from '../../../../libs/basics/async/limiter.ts';
import { sleep } from '../../../../libs/basics/async/wait.ts';
import { getOrAdd } from '../../../../libs/basics/collections/maps.ts';
import type { DiskContext } from '../context.ts';
import type { CopyRecord } from '../copies/records.ts';
import { flushToDevice } from '../moves/outgoing.ts';
import { bootClockMs } from './clock.ts';
import { withLocks } from './locks.ts';
import type { SavedLogs } from './saved-logs.ts';
import { Source } from './source.ts';

/** The longest that one replica's pass may put off the capture that another asks for. */
export const HOLD_MAX_MS = 10_000;
const HOLD_POLL_MS = 10;
/** So that a group's idle volumes are not kept from their pods while one of them is exported. */
const LOCK_WAIT_MS = 2_000;

export interface CaptureRequest {
  readonly source: Source;
  /** Fails unless the volume may still be served. */
  check(): CopyRecord;
  readonly isSealed: boolean;
}

/** The primary copies on this node that replicas have asked for. */
export interface Sources {
  readonly logs: SavedLogs;
  of(id: string): Source;
  /** Brings the clones to one instant, no earlier than `sinceMs`, and runs `read` while they stay there. */
  capture<Result>(requests: readonly CaptureRequest[], sinceMs: number, read: () => Promise<Result>): Promise<Result>;
  /** Lets go of a copy's clone, and leaves its saved log. Call it with the volume's lock held. */
  close(id: string): Promise<void>;
  closeAll(): Promise<unknown>;
}

export function createSources(context: DiskContext, logs: SavedLogs): Sources {
  const { copies } = context;
  const sources = new Map<string, Source>();

  function isRecent(requests: readonly CaptureRequest[], sinceMs: number): boolean {
    const instant = requests[0]?.source.captured?.instant;
    if (!instant || instant.atMs < sinceMs) return false;
    return requests.every(({ source, isSealed }) => !isSealed && source.captured?.instant === instant);
  }

  async function awaitHolds(requests: readonly CaptureRequest[], sinceMs: number): Promise<void> {
    const untilMs = performance.now() + HOLD_MAX_MS;
    const isHeld = ({ source }: CaptureRequest): boolean =>
      [...source.holds.values()].some((heldMs) => heldMs > performance.now());
    while (requests.some(isHeld) && !isRecent(requests, sinceMs) && performance.now() < untilMs)
      await sleep(HOLD_POLL_MS);
  }

  async function captureNow(requests: readonly CaptureRequest[]): Promise<void> {
    const volumes = requests.map((request) => ({ ...request, record: request.check() }));
    const instant = { atMs: bootClockMs() };
    const areIdle = await Promise.all(
      volumes.map(({ source, record, isSealed }) => !isSealed && source.isUnchanged(record)),
    );
    if (areIdle.every(Boolean)) {
      for (const { source } of volumes) source.captured &&= { ...source.captured, instant };
      return;
    }
    for (const { record, isSealed } of volumes) if (isSealed) await flushToDevice(context, record, true);
    const cloneLocks = volumes.map(({ source }) => source.cloneLock);
    await withLocks(cloneLocks, async () => {
      for (const { source } of volumes) source.captured = undefined;
      const captures = await copies.captures.capture(volumes.map(({ record }) => record));
      await Promise.all(
        volumes.map(({ source, record }, index) =>
          source.noteCapture(record, captures[index] ?? assert.fail(), instant),
        ),
      );
    });
  }

  return {
    logs,
    of: (id) => getOrAdd(sources, id, () => new Source(context, logs, id)),
    async capture(requests, sinceMs, read) {
      await awaitHolds(requests, sinceMs);
      const locks = requests.map(
        ({ source }): Limiter =>
          (work) =>
            copies.withLock(source.id, work),
      );
      const work = async () => {
        if (!isRecent(requests, sinceMs)) await captureNow(requests);
        return read();
      };
      return withLocks(locks, work, LOCK_WAIT_MS);
    },
    closeAll: () => Promise.all([...sources.values()].map((source) => source.close())),
    async close(id) {
      const source = sources.get(id);
      if (!source) return;
      sources.delete(id);
      await source.close();
      copies.captures.forget(id);
    },
  };
}

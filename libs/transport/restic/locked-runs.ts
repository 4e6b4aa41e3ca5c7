import { sleep } from '../../basics/async/wait.ts';
import { BerthError } from '../../basics/errors/berth-error.ts';
import { nameOf, RepositoryError, scrub } from './faults.ts';
import { createLockSweep, notingProcess } from './locks.ts';
import { type RunContext, type RunOptions, runRestic, textOf } from './run.ts';

/** Cleaning up goes on for this long after the work was cancelled. */
export const CLEAN_UP_MS = 30_000;
const POLL_MS = 2_000;
/** For a lock that restic meets although the sweep just before did not. */
const RACES_MAX = 5;
const CANNOT_LOCK = /unable to create lock|Save\(<lock\//;

/** Runs the commands that lock a repository, after removing its dead locks. */
export interface LockedRuns {
  /** Waits while a `forget` or a `prune` runs. `options` is called for each try. */
  shared(args: readonly string[], options: () => RunOptions): AsyncIterable<Buffer>;
  /** The same, but it goes without a lock if the target is full or may only be read. */
  reading(args: readonly string[], options: RunOptions): AsyncIterable<Buffer>;
  /** Fails if any live process has a lock, since a restore can take hours. */
  exclusive(args: readonly string[]): Promise<string>;
}

const isLocked = (error: unknown): boolean => error instanceof RepositoryError && error.fault === 'locked';

export function createLockedRuns(context: RunContext, onWait?: (why: string) => void): LockedRuns {
  const sweep = createLockSweep(context);

  async function* run(args: readonly string[], options?: RunOptions): AsyncIterable<Buffer> {
    try {
      yield* runRestic(context, args, { ...options, onStart: notingProcess(context) });
    } catch (error) {
      // Only this machine can tell at once that a killed process's lock is dead. If this fails, its next sweep does it.
      await createLockSweep({ ...context, signal: AbortSignal.timeout(CLEAN_UP_MS) })().catch(() => {});
      throw error;
    }
  }

  async function* shared(args: readonly string[], options: () => RunOptions): AsyncIterable<Buffer> {
    for (let races = 1; !context.signal.aborted; await sleep(POLL_MS, context.signal)) {
      const holder = (await sweep()).find(({ exclusive }) => exclusive);
      onWait?.(holder ? `restic on ${scrub(context, String(holder.hostname))} has locked ${nameOf(context)}` : '');
      try {
        if (!holder) return yield* run(args, options());
      } catch (error) {
        if (!isLocked(error) || races++ === RACES_MAX) throw error;
      }
    }
    throw new BerthError('Cancelled', 'it was stopped');
  }

  return {
    shared,
    async *reading(args, options) {
      try {
        yield* shared(args, () => options);
      } catch (error) {
        if (isLocked(error) || !(error instanceof RepositoryError && CANNOT_LOCK.test(error.detail))) throw error;
        yield* runRestic(context, [...args, '--no-lock'], options);
      }
    },
    async exclusive(args) {
      const [holder] = await sweep();
      if (holder) throw new RepositoryError(context, 'locked', `on ${holder.hostname}, at ${holder.time}`);
      return textOf(run(args));
    },
  };
}

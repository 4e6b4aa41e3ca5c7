import { backoffMs, createScope, sleep } from '../../basics/async/wait.ts';
import { messageOf } from '../../basics/errors/berth-error.ts';
import { metrics } from '../../basics/metrics/metrics.ts';
import type { Logger } from '../../basics/process/logger.ts';
import { type CommandDelivery, type CommandRoute, createCommandDelivery } from '../commands/delivery.ts';

const RESTART = { firstMs: 100, maxMs: 30_000 };
/** A runnable that has run this long since its restart counts as healthy again. */
const RECOVERY_MS = 10_000;
const DEFAULT_PERIOD_MS = 1_000;

/** Work that goes on until `signal` aborts. If it throws or returns early, it is started again after a back-off. */
export type Runnable =
  ((signal: AbortSignal) => Promise<void>) | { start(signal: AbortSignal, name: string): Promise<void> };

/** State that is kept in memory by following its source. */
export interface Cache {
  run(signal: AbortSignal): Promise<void>;
  /** Resolves once the cache holds everything that was true when this was called. */
  catchUp(): Promise<void>;
}

export interface Fence {
  readonly lease: string;
  readonly term: bigint;
}

/** One period of leadership. What setup adds starts when setup returns: caches, then loops, then runnables. */
export interface Term {
  /** Rises with every new leader. */
  readonly id: bigint;
  /** Put it on every write. Missing when the manager holds no election. */
  readonly fence: Fence | undefined;
  /** Aborts when the term ends. */
  readonly signal: AbortSignal;
  readonly log: Logger;
  /** Runs commands on nodes, under this term's fence. Needs the manager's `commands` option. */
  readonly commands: CommandDelivery;
  addCache<Added extends Cache>(cache: Added): Added;
  addRunnable(name: string, runnable: Runnable): void;
  /** Runs at once, then `periodMs` after each run ends (0 means a second). A throw is logged and the loop goes on. */
  addWorkerLoop(name: string, periodMs: number, work: (signal: AbortSignal) => void | Promise<void>): void;
}

/** Runs named tasks until a signal aborts, and restarts those that fail. */
export interface Supervisor {
  start(name: string, runnable: Runnable): void;
  problems(): string[];
  /** Resolves once every task has ended. */
  drained(): Promise<void>;
}

export function createSupervisor(signal: AbortSignal, log: Logger): Supervisor {
  const running = new Set<Promise<void>>();
  const failing = new Map<Runnable, string>();

  async function supervise(name: string, runnable: Runnable): Promise<void> {
    let failures = 0;
    while (!signal.aborted) {
      const attempt = createScope(signal);
      const recovery = setTimeout(() => {
        failures = 0;
        failing.delete(runnable);
      }, RECOVERY_MS).unref();
      try {
        await (typeof runnable === 'function' ? runnable(attempt.signal) : runnable.start(attempt.signal, name));
        throw new Error('it returned before it was told to stop');
      } catch (error) {
        if (signal.aborted) return;
        metrics.workFailures.inc({ work: name });
        failing.set(runnable, `${name} failed: ${messageOf(error)}`);
        log.error({ err: error, runnable: name }, 'runnable failed and will be restarted');
      } finally {
        clearTimeout(recovery);
        attempt.abort();
      }
      await sleep(backoffMs(++failures, RESTART), signal);
    }
  }

  return {
    start(name, runnable) {
      const task = supervise(name, runnable).finally(() => running.delete(task));
      running.add(task);
    },
    problems: () => [...failing.values()],
    async drained() {
      while (running.size > 0) await Promise.all(running);
    },
  };
}

export interface OpenTerm {
  readonly term: Term;
  readonly supervisor: Supervisor;
  /** Starts what setup added. Whatever is added afterwards starts at once. */
  begin(): Promise<void>;
}

export function openTerm(identity: Pick<Term, 'id' | 'fence' | 'signal' | 'log'>, commands?: CommandRoute): OpenTerm {
  const { signal, log } = identity;
  const supervisor = createSupervisor(signal, log);
  const caches: Cache[] = [];
  const loops: [string, Runnable][] = [];
  const runnables: [string, Runnable][] = [];
  let phase: 'setup' | 'caches' | 'running' = 'setup';

  function add(waiting: [string, Runnable][], name: string, runnable: Runnable): void {
    if (phase === 'running') supervisor.start(name, runnable);
    else waiting.push([name, runnable]);
  }

  const term: Term = {
    ...identity,
    commands: createCommandDelivery(commands, identity),
    addCache(cache) {
      if (phase === 'setup') caches.push(cache);
      else supervisor.start('cache', (stop) => cache.run(stop));
      return cache;
    },
    addRunnable: (name, runnable) => add(runnables, name, runnable),
    addWorkerLoop(name, periodMs, work) {
      add(loops, name, async (stop) => {
        while (!stop.aborted) {
          try {
            await work(stop);
          } catch (error) {
            if (stop.aborted) return;
            metrics.workFailures.inc({ work: name });
            log.warn({ err: error, loop: name }, 'worker loop run failed');
          }
          await sleep(periodMs || DEFAULT_PERIOD_MS, stop);
        }
      });
    },
  };

  return {
    term,
    supervisor,
    async begin() {
      phase = 'caches';
      for (const cache of caches) supervisor.start('cache', (stop) => cache.run(stop));
      await Promise.all(caches.map((cache) => cache.catchUp()));
      phase = 'running';
      for (const [name, runnable] of [...loops, ...runnables]) supervisor.start(name, runnable);
    },
  };
}

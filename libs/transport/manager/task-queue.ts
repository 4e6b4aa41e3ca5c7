import { backoffMs, TIMER_MAX_MS, untilAborted } from '../../basics/async/wait.ts';
import { hasCode } from '../../basics/errors/berth-error.ts';
import { metrics } from '../../basics/metrics/metrics.ts';
import { type Logger, silentLogger } from '../../basics/process/logger.ts';

const RETRY = { firstMs: 5, maxMs: 1_000_000 };
/** For a failure that is not the key's fault, so that work resumes soon after the store is back or has space. */
const RETRY_IN_OUTAGE = { ...RETRY, maxMs: 10_000 };
const RETRIES_PER_SECOND = 10;
const RETRY_BURST = 100;

export interface TaskQueueOptions {
  /** Reconciles one key. A throw retries it after a back-off; a success resets the back-off. */
  handle(key: string, signal: AbortSignal): void | Promise<void>;
  /** How many keys may be handled at once. Default 1. */
  readonly workers?: number;
  readonly log?: Logger;
}

/** A key waits at most once and is never handled twice at the same time. Add it to a term as a runnable. */
export interface TaskQueue {
  /** A key added while it is being handled runs once more afterwards. */
  add(key: string): void;
  /** Of several delays for one key, the one that ends first counts. */
  addAfter(key: string, delayMs: number): void;
  /** Keys waiting or being handled, without those that are delayed. */
  size(): number;
  /** Handles keys until `signal` aborts, then finishes those under way and drops the rest. `name` labels its metrics. */
  start(signal: AbortSignal, name?: string): Promise<void>;
}

/** A token bucket shared by all keys, so that an outage does not turn into a storm of retries. */
function createRetryBudget(): () => number {
  let tokens = RETRY_BURST;
  let refilledAtMs = performance.now();
  return () => {
    const nowMs = performance.now();
    tokens = Math.min(RETRY_BURST, tokens + ((nowMs - refilledAtMs) * RETRIES_PER_SECOND) / 1000) - 1;
    refilledAtMs = nowMs;
    return tokens >= 0 ? 0 : (-tokens * 1000) / RETRIES_PER_SECOND;
  };
}

export function createTaskQueue({ handle, workers = 1, log = silentLogger }: TaskQueueOptions): TaskQueue {
  const waiting = new Set<string>();
  const active = new Map<string, Promise<void>>();
  const addedWhileActive = new Set<string>();
  const failures = new Map<string, number>();
  const delayed = new Map<string, { dueMs: number; timer: NodeJS.Timeout }>();
  const budgetDelayMs = createRetryBudget();
  let running: AbortSignal | undefined;
  let label = '';
  let dispatchDue = false;

  async function work(key: string, signal: AbortSignal): Promise<void> {
    try {
      await handle(key, signal);
      failures.delete(key);
    } catch (error) {
      if (signal.aborted) return;
      const count = (failures.get(key) ?? 0) + 1;
      failures.set(key, count);
      // Losing a race for a write is routine, and the retry sees the winner's state.
      const lostRace = hasCode(error, 'Aborted');
      if (!lostRace) metrics.workFailures.inc({ work: label });
      log[lostRace ? 'debug' : 'warn']({ err: error, key, failures: count }, 'task failed');
      const isOutage = hasCode(error, 'Unavailable', 'DeadlineExceeded', 'ResourceExhausted');
      addAfter(key, Math.max(backoffMs(count, isOutage ? RETRY_IN_OUTAGE : RETRY), budgetDelayMs()));
    }
  }

  function dispatch(): void {
    dispatchDue = false;
    for (const key of waiting) {
      if (running === undefined || running.aborted || active.size >= workers) return;
      const signal = running;
      waiting.delete(key);
      // Marked active before the handler starts, since the handler may add its own key.
      const task = Promise.resolve().then(async () => {
        await work(key, signal);
        active.delete(key);
        if (addedWhileActive.delete(key)) waiting.add(key);
        dispatchSoon();
      });
      active.set(key, task);
    }
  }

  /** Lets the event loop run first, so that a batch of changes adds all its keys and I/O is not starved. */
  function dispatchSoon(): void {
    if (dispatchDue || waiting.size === 0) return;
    dispatchDue = true;
    setImmediate(dispatch);
  }

  function add(key: string): void {
    if (running?.aborted) return;
    (active.has(key) ? addedWhileActive : waiting).add(key);
    dispatchSoon();
  }

  function addAfter(key: string, delayMs: number): void {
    const dueMs = performance.now() + delayMs;
    const earlier = delayed.get(key);
    if (running?.aborted || (earlier && earlier.dueMs <= dueMs)) return;
    clearTimeout(earlier?.timer);
    const fire = (): void => {
      delayed.delete(key);
      add(key);
    };
    delayed.set(key, { dueMs, timer: setTimeout(fire, Math.min(Math.max(0, delayMs), TIMER_MAX_MS)) });
  }

  return {
    add,
    addAfter,
    size: () => waiting.size + active.size,
    async start(signal, name = 'other') {
      running = signal;
      label = name;
      metrics.workFailures.inc({ work: name }, 0);
      metrics.queueDepth.report(signal, () => [[waiting.size + active.size, name]]);
      dispatchSoon();
      await untilAborted(signal);
      for (const { timer } of delayed.values()) clearTimeout(timer);
      delayed.clear();
      await Promise.all(active.values());
      waiting.clear();
    },
  };
}

import { createScope, sleep, TIMER_MAX_MS } from './wait.ts';

/** Wakes one loop when there is work. A notification before the wait is not lost, and many count as one. */
export interface Wakeup {
  notify(): void;
  /** Resolves when notified, after `timeoutMs`, or when `signal` aborts. */
  wait(signal: AbortSignal, timeoutMs?: number): Promise<void>;
}

export function createWakeup(): Wakeup {
  let notified = false;
  let waiting: AbortController | undefined;
  return {
    notify() {
      notified = true;
      // Without a reason, abort() builds an error and its stack trace, which shows in profiles.
      waiting?.abort('notified');
    },
    async wait(signal, timeoutMs = TIMER_MAX_MS) {
      if (!notified) {
        waiting = createScope(signal);
        await sleep(timeoutMs, waiting.signal);
        waiting.abort('over');
        waiting = undefined;
      }
      notified = false;
    },
  };
}

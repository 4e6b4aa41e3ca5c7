import { createScope, sleep, TIMER_MAX_MS } from './wait.ts';

/** Wakes one loop when there is work. A ring before the wait is not lost, and many rings count as one. */
export interface Wakeup {
  ring(): void;
  /** Resolves on a ring, after `timeoutMs`, or when `signal` aborts. */
  wait(signal: AbortSignal, timeoutMs?: number): Promise<void>;
}

export function createWakeup(): Wakeup {
  let rung = false;
  let waiting: AbortController | undefined;
  return {
    ring() {
      rung = true;
      // Without a reason, abort() builds an error and its stack trace, which shows in profiles.
      waiting?.abort('rung');
    },
    async wait(signal, timeoutMs = TIMER_MAX_MS) {
      if (!rung) {
        waiting = createScope(signal);
        await sleep(timeoutMs, waiting.signal);
        waiting.abort('over');
        waiting = undefined;
      }
      rung = false;
    },
  };
}

import { createWakeup } from '../../libs/basics/async/wakeup.ts';
import type { Logger } from '../../libs/basics/process/logger.ts';

const RETRY_MS = 1_000;

/** Reconciles at the start and after each trigger, and retries for as long as it reports problems. */
interface ReconcileLoop {
  trigger(): void;
  problems(): readonly string[];
  start(signal: AbortSignal): Promise<void>;
}

export function createReconcileLoop(reconcile: (signal: AbortSignal) => Promise<string[]>, log: Logger): ReconcileLoop {
  const wakeup = createWakeup();
  let problems: string[] = [];
  return {
    trigger: wakeup.notify,
    problems: () => problems,
    async start(signal) {
      while (!signal.aborted) {
        const known = new Set(problems);
        problems = await reconcile(signal);
        if (signal.aborted) return;
        for (const problem of problems) if (!known.has(problem)) log.warn({ problem }, 'a route is not served');
        await wakeup.wait(signal, problems.length > 0 ? RETRY_MS : undefined);
      }
    },
  };
}

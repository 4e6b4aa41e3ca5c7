import { createWakeup } from '../../libs/basics/async/wakeup.ts';
import type { Logger } from '../../libs/basics/process/logger.ts';

const RETRY_MS = 1_000;

/** Runs a step at the start and after each ring, and keeps repeating it while it reports problems. */
interface Upkeep {
  ring(): void;
  problems(): readonly string[];
  start(signal: AbortSignal): Promise<void>;
}

export function createUpkeep(step: (signal: AbortSignal) => Promise<string[]>, log: Logger): Upkeep {
  const wakeup = createWakeup();
  let problems: string[] = [];
  return {
    ring: wakeup.notify,
    problems: () => problems,
    async start(signal) {
      while (!signal.aborted) {
        const known = new Set(problems);
        problems = await step(signal);
        if (signal.aborted) return;
        for (const problem of problems) if (!known.has(problem)) log.warn({ problem }, 'a route is not served');
        await wakeup.wait(signal, problems.length > 0 ? RETRY_MS : undefined);
      }
    },
  };
}

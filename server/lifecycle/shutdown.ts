import { createDeferred, settlesWithin } from '../../libs/basics/async/wait.ts';
import { exit, exitOnUncaughtError } from '../../libs/basics/process/exit.ts';
import type { Logger } from '../../libs/basics/process/logger.ts';

const CLOSE_TIMEOUT_MS = 10_000;
/** npm forwards a Ctrl-C to its child, which already got one from the terminal. A repeat this soon is ignored. */
const ECHO_WINDOW_MS = 1_000;

/** Resolves at the first signal to stop. A later Ctrl-C ends the process without waiting. */
export function stopRequested(): Promise<NodeJS.Signals> {
  const requested = createDeferred<NodeJS.Signals>();
  let firstAtMs: number | undefined;
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
    process.on(signal, () => {
      firstAtMs ??= performance.now();
      if (signal === 'SIGINT' && performance.now() - firstAtMs > ECHO_WINDOW_MS) void exit(130);
      requested.resolve(signal);
    });
  }
  return requested.promise;
}

interface Closable {
  close(): Promise<void>;
}

/** Things to close in the reverse of the order they were added in. */
export interface Teardown extends Closable {
  add<Added extends Closable>(closable: Added): Added;
}

export interface Reporting {
  readonly log: Logger;
  /** Tells the user why the services could not run, and sets the exit code. */
  reportFailure(error: unknown): void;
}

/** Runs services, closes them and exits the process, since a start that failed half way may leave something running. */
export async function hostUntilExit(
  { log, reportFailure }: Reporting,
  run: (teardown: Teardown) => Promise<void>,
): Promise<never> {
  exitOnUncaughtError();
  const teardown = createTeardown(log);
  await run(teardown).catch(reportFailure);
  await teardown.close();
  return exit();
}

export function createTeardown(log: Logger): Teardown {
  const stack: Closable[] = [];
  return {
    add(closable) {
      stack.push(closable);
      return closable;
    },
    async close() {
      for (const closable of stack.splice(0).reverse()) {
        const closed = closable.close().catch((err) => log.error({ err }, 'could not close cleanly'));
        if (!(await settlesWithin(CLOSE_TIMEOUT_MS, closed))) log.error('gave up waiting for something to close');
      }
    },
  };
}

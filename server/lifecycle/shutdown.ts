import { createDeferred, settlesWithin } from '../../libs/basics/async/wait.ts';
import { exit, exitOnUncaughtError } from '../../libs/basics/process/exit.ts';
import { createLogger, type Logger } from '../../libs/basics/process/logger.ts';
import { takeProcessLock } from '../../libs/basics/process/process-lock.ts';

/** Held in the home folder for as long as `berth up` or `berth agent` runs. */
export const UP_LOCK = 'up';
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

export interface HostOptions {
  /** A folder to lock, so that no other process runs from it. */
  readonly home?: string;
  readonly logLevel: string;
  /** Added to every line of the log. */
  readonly service?: string;
  /** Tells the user why the services could not run, and sets the exit code. */
  reportFailure(error: unknown): void;
}

interface HostedProcess {
  readonly log: Logger;
  readonly teardown: Teardown;
  /** Resolves at the first signal to stop. */
  readonly stop: Promise<NodeJS.Signals>;
}

/** Runs services, closes them and exits the process, since a start that failed half way may leave something running. */
export async function hostUntilExit(
  { home, logLevel, service, reportFailure }: HostOptions,
  run: (hosted: HostedProcess) => Promise<void>,
): Promise<never> {
  const lock = home && (await takeProcessLock(home, UP_LOCK, `Berth is already running in ${home}`));
  exitOnUncaughtError();
  const log = createLogger({ level: logLevel }).child({ service });
  const teardown = createTeardown(log);
  if (lock) teardown.add({ close: lock.release });
  await run({ log, teardown, stop: stopRequested() }).catch(reportFailure);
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

import { createDeferred, settlesWithin } from '../../libs/async/wait.ts';
import type { Bus } from '../../libs/bus/bus.ts';
import { createMemoryBus } from '../../libs/bus/memory-bus.ts';
import { BerthError, hasCode } from '../../libs/errors/berth-error.ts';
import type { Logger } from '../../libs/log/logger.ts';
import { homeFiles, readIfPresent } from '../../libs/service/home.ts';
import { type ClusterKeys, parseKeys, readOrCreateKeys } from '../../libs/trust/keys.ts';

/** Held in the home folder for as long as `berth up` runs. */
export const UP_LOCK = 'up';
const CLOSE_TIMEOUT_MS = 10_000;
/** npm passes a Ctrl-C on to its child, which has had it from the terminal already. */
const ECHO_WINDOW_MS = 1_000;

export interface BusOptions {
  /** The control plane's. */
  readonly keys?: ClusterKeys;
  /** With this it waits for a NATS that is not there yet, and ends the process if told to stop meanwhile. */
  readonly stop?: Promise<unknown>;
}

export async function openBus(url: string, log: Logger, { keys, stop }: BusOptions = {}): Promise<Bus> {
  if (url === '') return createMemoryBus({ log });
  const options = { url, log, waitUntil: stop };
  const connecting = keys
    ? (await import('../../libs/bus/control-plane-bus.ts')).connectControlPlaneBus({ ...options, keys })
    : (await import('../../libs/bus/nats-bus.ts')).connectNatsBus(options);
  return connecting.catch((error) => {
    if (hasCode(error, 'Cancelled')) process.exit();
    throw error;
  });
}

/** A file that was named must exist: keys made by mistake would start a cluster that trusts none of the others. */
export async function openKeys(home: string, named: string): Promise<ClusterKeys> {
  if (named === '') return readOrCreateKeys(homeFiles.keys(home));
  const saved = await readIfPresent(named);
  if (!saved) throw new BerthError('NotFound', `--keys: there is no file ${named}`);
  return parseKeys(saved.toString(), named);
}

/** Resolves at the first signal to stop. A later Ctrl-C ends the process without waiting. */
export function stopRequested(): Promise<NodeJS.Signals> {
  const requested = createDeferred<NodeJS.Signals>();
  let firstAtMs: number | undefined;
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
    process.on(signal, () => {
      firstAtMs ??= performance.now();
      if (signal === 'SIGINT' && performance.now() - firstAtMs > ECHO_WINDOW_MS) process.exit(130);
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

import { BerthError, hasCode } from '../libs/basics/errors/berth-error.ts';
import { readIfPresent } from '../libs/basics/files/private-files.ts';
import { exit } from '../libs/basics/process/exit.ts';
import { homeFiles } from '../libs/basics/process/home.ts';
import type { Logger } from '../libs/basics/process/logger.ts';
import type { Bus } from '../libs/transport/bus/bus.ts';
import { createMemoryBus } from '../libs/transport/bus/memory-bus.ts';
import { type ClusterKeys, parseKeys, readOrCreateKeys } from '../libs/transport/trust/keys.ts';

interface BusOptions {
  /** Given by control-plane processes only. */
  readonly keys?: ClusterKeys;
  /** If set, an unreachable NATS is waited for, and the process exits if this resolves meanwhile. */
  readonly stop?: Promise<unknown>;
}

export async function openBus(url: string, log: Logger, { keys, stop }: BusOptions = {}): Promise<Bus> {
  if (url === '') return createMemoryBus({ log });
  const options = { url, log, waitUntil: stop };
  const connecting = keys
    ? (await import('../libs/transport/bus/control-plane-bus.ts')).connectControlPlaneBus({ ...options, keys })
    : (await import('../libs/transport/bus/nats-bus.ts')).connectNatsBus(options);
  return connecting.catch((error) => (hasCode(error, 'Cancelled') ? exit() : Promise.reject(error)));
}

/** A file that --keys names must exist. Keys made by mistake would start a cluster that trusts none of the others. */
export async function openKeys(home: string, named: string): Promise<ClusterKeys> {
  if (named === '') return readOrCreateKeys(homeFiles.keys(home));
  const saved = await readIfPresent(named);
  if (!saved) throw new BerthError('NotFound', `--keys: there is no file ${named}`);
  return parseKeys(saved.toString(), named);
}

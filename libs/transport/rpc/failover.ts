import { settlesWithin } from '../../basics/async/wait.ts';
import { hasCode } from '../../basics/errors/berth-error.ts';
import type { Channel } from './client.ts';

/** How long an address is waited for before the next is tried beside it. */
const HEAD_START_MS = 250;
const CONNECT_TIMEOUT_MS = 5_000;

/** A channel to one replica. */
export interface Subchannel extends Channel {
  isConnected(): boolean;
  /** Rejects as soon as an attempt has failed. */
  connect(timeoutMs: number): Promise<void>;
}

/**
 * Uses one replica for as long as it answers. A call is sent only to a connected replica, and never twice: an
 * interrupted call fails, since it may have taken effect. The next call then starts with the next replica.
 */
export function failOver(subchannels: readonly Subchannel[]): Channel {
  let order = [...subchannels];
  let searching: Promise<Subchannel> | undefined;

  async function search(): Promise<Subchannel> {
    const attempts: Promise<Subchannel>[] = [];
    for (const subchannel of order) {
      attempts.push(subchannel.connect(CONNECT_TIMEOUT_MS).then(() => subchannel));
      const connected = Promise.any(attempts).catch(() => undefined);
      if ((await settlesWithin(HEAD_START_MS, connected)) && (await connected)) break;
    }
    // If no replica can be reached, the call goes to the first, whose error says why.
    const found = await Promise.any(attempts).catch(() => order[0] as Subchannel);
    order = [found, ...order.filter((subchannel) => subchannel !== found)];
    return found;
  }

  async function choose(timeoutMs = Number.POSITIVE_INFINITY): Promise<Subchannel> {
    const first = order[0] as Subchannel;
    if (first.isConnected()) return first;
    searching ??= search().finally(() => {
      searching = undefined;
    });
    const found = searching;
    return timeoutMs > CONNECT_TIMEOUT_MS || (await settlesWithin(timeoutMs, found)) ? found : first;
  }

  function demote(failed: Subchannel, error: unknown): never {
    if (hasCode(error, 'Unavailable', 'DeadlineExceeded'))
      order = [...order.filter((subchannel) => subchannel !== failed), failed];
    throw error;
  }

  return {
    async unary(method, request, options) {
      const startMs = performance.now();
      const subchannel = await choose(options.timeoutMs);
      const timeoutMs = options.timeoutMs && options.timeoutMs - (performance.now() - startMs);
      return subchannel.unary(method, request, { ...options, timeoutMs }).catch((error) => demote(subchannel, error));
    },
    async *stream(method, request, options) {
      const subchannel = await choose(options.timeoutMs);
      try {
        yield* subchannel.stream(method, request, options);
      } catch (error) {
        demote(subchannel, error);
      }
    },
    close() {
      for (const subchannel of subchannels) subchannel.close();
    },
  };
}

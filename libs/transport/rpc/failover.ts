import { settlesWithin } from '../../basics/async/wait.ts';
import { hasCode } from '../../basics/errors/berth-error.ts';
import type { Channel } from './client.ts';

/** How long an address is waited for before the next is tried beside it. */
const HEAD_START_MS = 250;
const CONNECT_TIMEOUT_MS = 5_000;

export interface Link extends Channel {
  isConnected(): boolean;
  /** Rejects as soon as an attempt has failed. */
  connect(timeoutMs: number): Promise<void>;
}

/**
 * Stays with one replica for as long as it answers. A call goes only to one that is connected, and is never sent
 * twice: one that is cut off fails, as it may have taken effect, and the next call starts from the next replica.
 */
export function failOver(links: readonly Link[]): Channel {
  let order = [...links];
  let searching: Promise<Link> | undefined;

  async function search(): Promise<Link> {
    const attempts: Promise<Link>[] = [];
    for (const link of order) {
      attempts.push(link.connect(CONNECT_TIMEOUT_MS).then(() => link));
      const connected = Promise.any(attempts).catch(() => undefined);
      if ((await settlesWithin(HEAD_START_MS, connected)) && (await connected)) break;
    }
    // When none can be reached, a call to the first says why.
    const found = await Promise.any(attempts).catch(() => order[0] as Link);
    order = [found, ...order.filter((link) => link !== found)];
    return found;
  }

  async function choose(timeoutMs = Number.POSITIVE_INFINITY): Promise<Link> {
    const first = order[0] as Link;
    if (first.isConnected()) return first;
    searching ??= search().finally(() => {
      searching = undefined;
    });
    const found = searching;
    return timeoutMs > CONNECT_TIMEOUT_MS || (await settlesWithin(timeoutMs, found)) ? found : first;
  }

  function demote(failed: Link, error: unknown): never {
    if (hasCode(error, 'Unavailable', 'DeadlineExceeded')) order = [...order.filter((link) => link !== failed), failed];
    throw error;
  }

  return {
    async unary(method, request, options) {
      const startMs = performance.now();
      const link = await choose(options.timeoutMs);
      const timeoutMs = options.timeoutMs && options.timeoutMs - (performance.now() - startMs);
      return link.unary(method, request, { ...options, timeoutMs }).catch((error) => demote(link, error));
    },
    async *stream(method, request, options) {
      const link = await choose(options.timeoutMs);
      try {
        yield* link.stream(method, request, options);
      } catch (error) {
        demote(link, error);
      }
    },
    close() {
      for (const link of links) link.close();
    },
  };
}

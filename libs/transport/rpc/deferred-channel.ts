import { settlesWithin } from '../../basics/async/wait.ts';
import { BerthError } from '../../basics/errors/berth-error.ts';
import { ConnectionError } from '../../basics/errors/connection-error.ts';
import { CALL_TIMEOUT_MS, type CallOptions, type Channel } from './client.ts';

/** A channel that opens once its CA is found. If the search fails, that call fails and the next call searches again. */
export function deferChannel(findAuthority: () => Promise<string>, open: (ca: string) => Channel): Channel {
  let channel: Channel | undefined;
  let closed = false;

  async function opened({ timeoutMs = CALL_TIMEOUT_MS }: CallOptions): Promise<Channel> {
    if (channel) return channel;
    const finding = findAuthority();
    if (!(await settlesWithin(timeoutMs, finding))) {
      throw new ConnectionError('DeadlineExceeded', 'Deadline exceeded', { fault: 'timeout' });
    }
    const ca = await finding;
    if (closed) throw new BerthError('Cancelled', 'the call was cancelled');
    channel ??= open(ca);
    return channel;
  }

  return {
    unary: async (method, request, options) => (await opened(options)).unary(method, request, options),
    async *stream(method, request, options) {
      yield* (await opened(options)).stream(method, request, options);
    },
    close() {
      closed = true;
      channel?.close();
    },
  };
}

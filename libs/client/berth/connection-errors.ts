import { ConnectionError } from '../../basics/errors/connection-error.ts';
import { isLoopback, parseEndpoints } from '../../basics/net/address.ts';
import type { Channel } from '../../transport/rpc/client.ts';

/** The message for a user, who knows the server as Berth and should not have to read grpc-js's words. */
function describeFailure({ fault, reason = 'no connection', message }: ConnectionError, address: string): string {
  const unknown = 'a change that was asked for may or may not have been made';
  switch (fault) {
    case 'dns':
      return `cannot reach Berth at ${address}: no such host is known`;
    case 'connect': {
      const isHere = parseEndpoints(address).every(({ host }) => isLoopback(host));
      return `cannot reach Berth at ${address}${isHere ? '; is "berth up" running?' : `: ${reason}`}`;
    }
    case 'timeout':
      return `Berth at ${address} did not answer in time; ${unknown}`;
    case 'dropped':
      return `the connection to Berth at ${address} broke; ${unknown}`;
    default:
      return message;
  }
}

/** Rewords the channel's connection failures, so that they name the address and say what to do. */
export function explainFailures(channel: Channel, address: string): Channel {
  const explain = (cause: unknown): never => {
    if (!(cause instanceof ConnectionError)) throw cause;
    throw new ConnectionError(cause.code, describeFailure(cause, address), { cause, fault: cause.fault });
  };
  return {
    unary: (...call) => channel.unary(...call).catch(explain),
    async *stream(...call) {
      try {
        yield* channel.stream(...call);
      } catch (error) {
        explain(error);
      }
    },
    close: channel.close,
  };
}

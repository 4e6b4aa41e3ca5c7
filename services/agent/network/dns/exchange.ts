import { randomInt } from 'node:crypto';
import { createSocket } from 'node:dgram';
import { on, once } from 'node:events';
import { connect, isIPv6 } from 'node:net';
import { isResponseTo, MESSAGE_BYTES_MAX, type Query, type Question, type Transport, writeQuery } from './message.ts';
import type { Resolver } from './resolvers.ts';
import { frame, readFrames } from './tcp.ts';

/** A question to ask on behalf of a client's query. It is the query's own, unless an ExternalName led elsewhere. */
export interface Forwarded {
  readonly query: Query;
  readonly question: Question;
  readonly transport: Transport;
}

/** A socket of its own has a random port, and being connected it hears only the resolver, and hears of a refusal. */
async function* sendByUdp({ host, port }: Resolver, message: Buffer, signal: AbortSignal): AsyncGenerator<Buffer> {
  const socket = createSocket(isIPv6(host) ? 'udp6' : 'udp4').on('error', () => {});
  try {
    socket.connect(port, host);
    await once(socket, 'connect', { signal });
    socket.send(message);
    for await (const [received] of on(socket, 'message', { signal })) yield received;
  } finally {
    socket.close();
  }
}

async function* sendByTcp({ host, port }: Resolver, message: Buffer, signal: AbortSignal): AsyncGenerator<Buffer> {
  const socket = connect({ host, port, signal }).on('error', () => {});
  try {
    socket.write(frame(message));
    yield* readFrames(socket, MESSAGE_BYTES_MAX);
  } finally {
    socket.destroy();
  }
}

/** Asks one resolver once. Gives undefined if it cannot be reached, or has not answered when `signal` aborts. */
export async function exchange(
  resolver: Resolver,
  forwarded: Forwarded,
  signal: AbortSignal,
): Promise<Buffer | undefined> {
  const { query, question, transport } = forwarded;
  const id = randomInt(2 ** 16);
  const send = transport === 'udp' ? sendByUdp : sendByTcp;
  try {
    for await (const message of send(resolver, writeQuery(query, question, id), signal)) {
      if (isResponseTo(id, question, message)) return message;
    }
  } catch {
    // Whatever went wrong, the caller tries the next resolver.
  }
  return undefined;
}

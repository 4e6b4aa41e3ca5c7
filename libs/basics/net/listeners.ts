import type { AddressInfo, Server, Socket } from 'node:net';
import { BerthError, errnoOf, messageOf } from '../errors/berth-error.ts';
import { joinHostPort } from './address.ts';

export const LOOPBACK = '127.0.0.1';

const PICKS_MAX = 5;
const REASONS = new Map([
  ['EADDRINUSE', 'another program is using that port'],
  ['EACCES', 'only root may use that port'],
  ['EADDRNOTAVAIL', 'this machine has no such address'],
]);

export interface Listener {
  readonly port: number;
  /** Leaves the connections that are in use open. */
  stopListening(): void;
  /** Stops listening and ends the open connections. */
  close(): void;
}

/** The addresses to listen on so that both the outside and this machine's loopback are served. */
export function withLoopback(outward: string): string[] {
  return [LOOPBACK, 'localhost', '0.0.0.0', '::'].includes(outward) ? [outward] : [outward, LOOPBACK];
}

export function isFromThisMachine({ remoteAddress = '', localAddress }: Socket): boolean {
  return remoteAddress === localAddress || /^(::ffff:)?127\./.test(remoteAddress);
}

function bind(server: Server, host: string, port: number): Promise<number> {
  return new Promise((resolve, reject) => {
    // The handler stays after listening starts, so that a failure to accept one connection does not end the process.
    server.on('error', (cause) => {
      const reason = REASONS.get(errnoOf(cause) ?? '') ?? messageOf(cause);
      const message = `cannot listen on ${joinHostPort(host, port)}: ${reason}`;
      reject(new BerthError('FailedPrecondition', message, { cause }));
    });
    server.listen(port, host, () => resolve((server.address() as AddressInfo).port));
  });
}

/** Listens on the same port at all of `hosts`, or fails and listens at none. Port 0 picks a free one. */
export async function listen(createServer: () => Server, hosts: readonly string[], port: number): Promise<Listener> {
  // The kernel picks a port that is free at the first address, and it may be taken at another.
  for (let triesLeft = port === 0 ? PICKS_MAX - 1 : 0; ; triesLeft--) {
    try {
      return await listenAtEach(createServer, hosts, port);
    } catch (error) {
      if (triesLeft === 0) throw error;
    }
  }
}

async function listenAtEach(createServer: () => Server, hosts: readonly string[], port: number): Promise<Listener> {
  const servers: Server[] = [];
  const sockets = new Set<Socket>();
  const stopListening = (): void => {
    for (const server of servers) server.close();
  };
  const close = (): void => {
    stopListening();
    for (const socket of sockets) socket.destroy();
  };
  let bound = port;
  try {
    for (const host of hosts) {
      const server = createServer().on('connection', (socket) => {
        sockets.add(socket.once('close', () => sockets.delete(socket)));
      });
      servers.push(server);
      bound = await bind(server, host, bound);
    }
  } catch (error) {
    close();
    throw error;
  }
  return { port: bound, stopListening, close };
}

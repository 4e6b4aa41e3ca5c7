import { createSocket } from 'node:dgram';
import { lookup } from 'node:dns/promises';
import { once } from 'node:events';

const ANY_PORT = 9;

/** This machine's address on the way to `host`. Connecting a datagram socket sends nothing: it only chooses a route. */
export async function sourceFor(host: string, port: number = ANY_PORT): Promise<string> {
  const { address, family } = await lookup(host);
  const socket = createSocket(family === 6 ? 'udp6' : 'udp4');
  try {
    socket.connect(port, address);
    await once(socket, 'connect');
    return socket.address().address;
  } finally {
    socket.close();
  }
}

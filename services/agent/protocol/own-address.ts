import { createSocket } from 'node:dgram';
import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import { networkInterfaces } from 'node:os';
import { settlesWithin } from '../../../libs/basics/async/wait.ts';
import { type Endpoint, parseEndpoints } from '../../../libs/basics/net/address.ts';

const LOOKUP_TIMEOUT_MS = 3_000;

export function isOwnAddress(address: string): boolean {
  return Object.values(networkInterfaces()).some((all) => all?.some((each) => each.address === address));
}

/** Connecting a datagram socket sends nothing: it only has the kernel choose a route. */
async function sourceFor({ host, port }: Endpoint): Promise<string> {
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

/** The address of the interface that leads to the API, if one does. */
export async function addressTowards(apiAddresses: readonly string[]): Promise<string | undefined> {
  const found = Promise.any(parseEndpoints(apiAddresses.join()).map(sourceFor)).catch(() => undefined);
  return (await settlesWithin(LOOKUP_TIMEOUT_MS, found)) ? found : undefined;
}

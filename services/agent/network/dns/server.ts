import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { createServer, type Socket } from 'node:net';
import { listen } from '../../../../libs/basics/net/listeners.ts';
import type { Logger } from '../../../../libs/basics/process/logger.ts';
import { nodeServicesAddressOf } from '../../../../libs/model/network/addresses.ts';
import type { RouteChanges } from '../../../../libs/model/routes/route-table.ts';
import { DNS_PORT, type MachineView } from '../machine-view.ts';
import { createClientFinder } from './clients.ts';
import { createFairSlots } from './fair-slots.ts';
import { createForwarder } from './forwarder.ts';
import { RCODE, readQuery, type Transport, writeResponse } from './message.ts';
import { createNameIndex, type NameIndex } from './name-index.ts';
import { followResolvers, type Resolver } from './resolvers.ts';
import { respond } from './responder.ts';
import { serveConnection } from './tcp.ts';

const LIMITS = {
  forwardedMax: 1024,
  failoverMs: 1000,
  /** Less than the 5 seconds that clients wait, so that they hear of the failure. */
  forwardTimeoutMs: 4000,
  connectionsMax: 256,
  connectionIdleMs: 10_000,
};
/** The kernel gives no more than its own limit. */
const RECEIVE_BUFFER_BYTES = 2 ** 20;

export interface DnsServerOptions {
  /** Its `routes` and `gateway` must stay the same while the server runs. */
  view(): MachineView;
  readonly log: Logger;
  readonly port?: number;
  /** Left out, those of /etc/resolv.conf. */
  readonly resolvers?: () => Promise<readonly Resolver[]>;
  readonly limits?: Partial<typeof LIMITS>;
}

export interface DnsServer {
  /** Must be called for each change to the view's routes. */
  routesChanged(changes: RouteChanges): void;
  close(): Promise<void>;
}

/** Answers this machine and its pods, by UDP and TCP, at the gateway's address. */
export async function startDnsServer(options: DnsServerOptions): Promise<DnsServer> {
  const { view, log, port = DNS_PORT, resolvers = followResolvers() } = options;
  const limits = { ...LIMITS, ...options.limits };
  const findClient = createClientFinder();
  const takeConnectionSlot = createFairSlots(limits.connectionsMax);
  // The machine may list this server, to resolve the cluster's names itself.
  const isOther = ({ host }: Resolver): boolean => host !== nodeServicesAddressOf(view().serviceRange);
  const forwarder = createForwarder({ ...limits, resolvers: async () => (await resolvers()).filter(isOther) });
  /** Made at the first query, so that it misses no change made while the server starts. */
  let index: NameIndex | undefined;

  async function handle(message: Buffer, address: string, transport: Transport): Promise<Buffer | undefined> {
    const query = readQuery(message);
    if (!query) return undefined;
    try {
      index ??= createNameIndex(view().routes);
      return await respond(
        { query, transport, client: findClient(address, view()) },
        { view: view(), index, forwarder },
      );
    } catch (error) {
      // A pod can cause this as often as it likes, so it must not fill the log.
      log.debug({ err: error, client: address }, 'cannot answer a DNS query');
      return writeResponse(query, { rcode: RCODE.failure }, transport);
    }
  }

  function accept(socket: Socket): void {
    const address = socket.on('error', () => {}).remoteAddress ?? '';
    const freeSlot = takeConnectionSlot(findClient(address, view())?.account ?? 'strangers');
    if (!freeSlot) return void socket.destroy();
    socket.once('close', freeSlot);
    void serveConnection(socket, (message) => handle(message, address, 'tcp'), limits.connectionIdleMs);
  }

  const { gateway } = view();
  const tcp = await listen(() => createServer({ allowHalfOpen: true, noDelay: true }, accept), [gateway], port);
  const udp = createSocket({ type: 'udp4', recvBufferSize: RECEIVE_BUFFER_BYTES });
  let isClosed = false;
  async function close(): Promise<void> {
    if (isClosed) return;
    isClosed = true;
    forwarder.close();
    tcp.close();
    await new Promise<void>((resolve) => udp.close(resolve));
  }

  await once(udp.bind(port, gateway), 'listening').catch(async (error) => {
    await close();
    throw error;
  });
  udp.on('error', (error) => log.warn({ err: error }, 'cannot receive a DNS query'));
  udp.on('message', async (message, from) => {
    // Sending to port 0 throws, and a raw socket can claim it.
    const response = from.port === 0 ? undefined : await handle(message, from.address, 'udp');
    if (response && !isClosed) udp.send(response, from.port, from.address, () => {});
  });
  return { routesChanged: (changes) => index?.routesChanged(changes), close };
}

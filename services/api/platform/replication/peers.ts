import type { IncomingMessage } from 'node:http';
import type { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { createDeferred } from '../../../../libs/basics/async/wait.ts';
import { BerthError, hasCode, messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { send } from '../../../../libs/basics/net/http-transfer.ts';
import { isServerUp, listServers, presenceSubject } from '../../../../libs/transport/service/servers.ts';
import type { ServiceContext } from '../../../../libs/transport/service/service.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';
import { CONTROL_PLANE_NAME } from '../../../../libs/transport/trust/identity.ts';
import { readAddresses } from './addresses.ts';

/** Below it on the HTTP side are the routes that only other replicas of api may call. */
export const PEER_PATH = '/peer';

/** Long enough for a peer to flush the largest slug. */
export const PEER_SILENCE_MAX_MS = 60_000;

/** Another replica of api. Its calls fail as NotFound if it lacks the file, or is too old to have the route. */
export interface Peer {
  readonly name: string;
  /** Of its HTTP side. */
  readonly url: string;
  /** Asked over the bus, and before any call: on loopback, the port of a replica that is down may be anybody's. */
  isUp(): Promise<boolean>;
  get(path: string): Promise<Readable>;
  put(path: string, body?: Readable): Promise<void>;
}

export interface Peers {
  /** True for a process that cannot have any, such as `berth up` on LMDB. */
  readonly areImpossible: boolean;
  /** What replicas show each other. */
  readonly token: string;
  list(): Promise<Peer[]>;
  /** Shows the others that this replica is up. A server does that through the roster. */
  answerPresence(signal: AbortSignal): void;
}

interface Options {
  ownUrl(): string;
  readonly isBehindProxy: boolean;
}

/** Servers know each other from the roster, and replicas of `berth serve api` by the addresses that they publish. */
export function createPeers(store: Store, context: ServiceContext, { ownUrl, isBehindProxy }: Options): Peers {
  const { bus, keys, server, serviceToken: token } = context;
  const options = {
    ca: keys.authority.certificate,
    servername: CONTROL_PLANE_NAME,
    headers: { authorization: `Bearer ${token}` },
    agent: false,
  };

  async function call(url: string, method: string, body?: Readable): Promise<IncomingMessage> {
    const response = await send(new URL(url), { ...options, method, timeout: PEER_SILENCE_MAX_MS }, body);
    if (response.statusCode === 200) return response;
    throw new BerthError(response.statusCode === 404 ? 'NotFound' : 'Unavailable', (await text(response)).trim());
  }

  const peerAt = (url: string, name: string): Peer => ({
    name,
    url,
    isUp: () => isServerUp(bus, name),
    get: (path) => call(url + PEER_PATH + path, 'GET'),
    put: async (path, body) => void (await text(await call(url + PEER_PATH + path, 'PUT', body))),
  });

  // Replicas behind one URL cannot reach each other.
  const areImpossible = server ? server.alone : context.seat !== '' || isBehindProxy;
  return {
    areImpossible,
    token,
    async list() {
      if (areImpossible) return [];
      if (!server) return (await readAddresses(store)).flatMap((url) => (url === ownUrl() ? [] : peerAt(url, url)));
      const others = (await listServers(store)).filter(({ name, joining }) => name !== server.name && !joining);
      return others.map(({ httpUrl, name }) => peerAt(httpUrl, name));
    },
    answerPresence(signal) {
      if (server || areImpossible) return;
      const stop = bus.subscribe(presenceSubject(ownUrl()), ({ respond }) => respond(new Uint8Array()));
      signal.addEventListener('abort', stop);
    },
  };
}

/**
 * Has every peer that is up make a copy, and resolves once the copies would outlive any minority of the servers. The
 * others carry on. Peers that are down, or too old, catch up later, so too few copies are a failure only if one failed.
 */
export async function onEnoughPeers(peers: readonly Peer[], copy: (peer: Peer) => Promise<void>): Promise<void> {
  let wanted = Math.max(1, Math.floor(peers.length / 2));
  const enough = createDeferred();
  const failures: string[] = [];
  const attempts = peers.map(async (peer) => {
    try {
      if (!(await peer.isUp())) return;
      await copy(peer);
      if (--wanted === 0) enough.resolve();
    } catch (error) {
      if (!hasCode(error, 'NotFound')) failures.push(`${peer.name}: ${messageOf(error)}`);
    }
  });
  await Promise.race([enough.promise, Promise.all(attempts)]);
  if (wanted > 0 && failures.length > 0) {
    throw new BerthError('Unavailable', `too few servers took a copy (${failures.join('; ')})`);
  }
}

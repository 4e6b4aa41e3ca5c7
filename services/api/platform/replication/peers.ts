import type { IncomingMessage } from 'node:http';
import type { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { createDeferred } from '../../../../libs/basics/async/wait.ts';
import { BerthError, hasCode, messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { send } from '../../../../libs/basics/net/http-transfer.ts';
import { isServerUp, listServers, serverPingSubject } from '../../../../libs/transport/service/servers.ts';
import type { ServiceContext } from '../../../../libs/transport/service/service.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';
import { CONTROL_PLANE_NAME } from '../../../../libs/transport/trust/identity.ts';
import { readReplicaUrls } from './addresses.ts';

/** The prefix of the HTTP routes that only other replicas of api may call. */
export const PEER_PATH = '/peer';

/** Long enough for a peer to flush the largest slug. */
export const PEER_IDLE_TIMEOUT_MS = 60_000;

/** Another replica of api. Its calls fail as NotFound if it lacks the file, or is too old to have the route. */
export interface ApiPeer {
  readonly name: string;
  /** The URL of its HTTP port. */
  readonly url: string;
  /** Asks over the bus. Call it before `get` or `put`: on loopback, any user may take the port of a stopped replica. */
  isUp(): Promise<boolean>;
  get(path: string): Promise<Readable>;
  put(path: string, body?: Readable): Promise<void>;
}

export interface ApiPeers {
  /** True if this process can have no peers, such as `berth up` on LMDB. */
  readonly isAlone: boolean;
  /** The token with which replicas authenticate to each other. */
  readonly token: string;
  list(): Promise<ApiPeer[]>;
  /** Answers the other replicas' `isUp`. A fleet's server already answers under its own name. */
  answerPresence(signal: AbortSignal): void;
}

interface Options {
  ownUrl(): string;
  readonly isBehindProxy: boolean;
}

/** Finds a fleet's servers in the stored list of them, and replicas of `berth serve api` by their published URLs. */
export function createPeers(store: Store, context: ServiceContext, { ownUrl, isBehindProxy }: Options): ApiPeers {
  const { bus, keys, server, serviceToken: token } = context;
  const options = {
    ca: keys.authority.certificate,
    servername: CONTROL_PLANE_NAME,
    headers: { authorization: `Bearer ${token}` },
    agent: false,
  };

  async function call(url: string, method: string, body?: Readable): Promise<IncomingMessage> {
    const response = await send(new URL(url), { ...options, method, timeout: PEER_IDLE_TIMEOUT_MS }, body);
    if (response.statusCode === 200) return response;
    throw new BerthError(response.statusCode === 404 ? 'NotFound' : 'Unavailable', (await text(response)).trim());
  }

  const peerAt = (url: string, name: string): ApiPeer => ({
    name,
    url,
    isUp: () => isServerUp(bus, name),
    get: (path) => call(url + PEER_PATH + path, 'GET'),
    put: async (path, body) => void (await text(await call(url + PEER_PATH + path, 'PUT', body))),
  });

  // Replicas behind one URL cannot reach each other.
  const isAlone = server ? server.alone : context.seat !== '' || isBehindProxy;
  return {
    isAlone,
    token,
    async list() {
      if (isAlone) return [];
      if (!server) return (await readReplicaUrls(store)).flatMap((url) => (url === ownUrl() ? [] : peerAt(url, url)));
      const others = (await listServers(store)).filter(({ name, joining }) => name !== server.name && !joining);
      return others.map(({ httpUrl, name }) => peerAt(httpUrl, name));
    },
    answerPresence(signal) {
      if (server || isAlone) return;
      const stop = bus.subscribe(serverPingSubject(ownUrl()), ({ respond }) => respond(new Uint8Array()));
      signal.addEventListener('abort', stop);
    },
  };
}

/**
 * Copies to every peer that is up, and resolves once the copies would survive the loss of any minority of the servers.
 * The remaining copies go on in the background. A peer that is down or too old catches up later, so having too few
 * copies is an error only if a copy failed.
 */
export async function copyToEnoughPeers(
  peers: readonly ApiPeer[],
  copy: (peer: ApiPeer) => Promise<void>,
): Promise<void> {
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

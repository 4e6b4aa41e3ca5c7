import type { StoredServer } from '../../../../gen/berth/internal/v1/servers_pb.ts';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { readSecret } from '../../../../libs/basics/files/private-files.ts';
import { homeFiles } from '../../../../libs/basics/process/home.ts';
import { packageVersion } from '../../../../libs/basics/process/version.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { listAll } from '../../../../libs/model/resources/list-all.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import {
  type LocalServer,
  listServers,
  putServer,
  removedMessage,
  SERVERS,
  serverPingSubject,
} from '../../../../libs/transport/service/servers.ts';
import { checkSkew, mayMix } from '../../../../libs/transport/service/version-skew.ts';
import { remove, type Transaction } from '../../../../libs/transport/store/operations.ts';
import { removeCredential } from '../../auth/credentials.ts';
import type { Api } from '../../context.ts';

const PEERS_PERIOD_MS = 1_000;
const NODES_NAMED_MAX = 10;

export function serverRemoval({ name, adminTokenId }: StoredServer): Transaction {
  return [remove({ collection: SERVERS, key: name }), ...(adminTokenId ? [removeCredential(adminTokenId)] : [])];
}

export function checkServerSkew(newcomer: { name: string; version: string }, servers: readonly StoredServer[]): void {
  for (const { name, version } of servers.filter((server) => server.name !== newcomer.name)) {
    checkSkew({ what: `server ${newcomer.name}`, version: newcomer.version }, { what: `server ${name}`, version });
  }
}

/** This only warns, since a node that is gone for good must not hold up the servers. */
async function warnOfStaleNodes({ store, log }: Api): Promise<void> {
  const stale = (await listAll(store, kinds.Node)).filter(({ status }) => {
    const version = status?.nodeInfo?.agentVersion;
    return version && !mayMix(version, packageVersion());
  });
  if (stale.length === 0) return;
  const nodes = stale.slice(0, NODES_NAMED_MAX).map(({ metadata }) => metadata?.name);
  log.warn({ count: stale.length, nodes }, 'some agents are more than one minor version from this server');
}

/** Stops a server that was removed while it was down. A supervised etcd would refuse it, but no other store does. */
export async function checkNotRemoved({ store }: Api, own: LocalServer): Promise<void> {
  if (own.isFounding() || !own.wasAdmitted()) return;
  const servers = await listServers(store);
  if (servers.length === 0 || servers.some(({ name }) => name === own.name)) return;
  await own.updatePeers(servers);
  refuse(removedMessage(own.name));
}

/** Stores this server's record, answers pings, and keeps its list of peers up to date until the term ends. */
export async function registerServer(
  api: Api,
  own: LocalServer,
  { home, httpUrl, term }: { home: string; httpUrl: string; term: Term },
): Promise<void> {
  const { store, bus } = api;
  const { name, host, ports } = own;
  const version = packageVersion();
  const others = (await listServers(store)).filter((server) => server.name !== name);
  // A server that founds a cluster drops the servers that a backup, or an earlier cluster, left in the store.
  const abandoned = own.isFounding() ? others : [];
  if (abandoned.length === 0) checkServerSkew({ name, version }, others);
  const [adminTokenId] = (await readSecret(homeFiles.adminToken(home))).split(':');
  await store.write([
    ...abandoned.flatMap((server) =>
      serverRemoval(server.adminTokenId === adminTokenId ? { ...server, adminTokenId: '' } : server),
    ),
    putServer({ name, host, ports, version, adminTokenId, httpUrl }),
  ]);
  const unsubscribe = bus.subscribe(serverPingSubject(name), ({ respond }) => respond(new Uint8Array()));
  term.signal.addEventListener('abort', unsubscribe);
  const updatePeers = async (): Promise<void> => own.updatePeers(await listServers(store));
  await updatePeers();
  term.addWorkerLoop('servers', PEERS_PERIOD_MS, updatePeers);
  await warnOfStaleNodes(api);
}

import { existsSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { refuse } from '../../libs/basics/errors/berth-error.ts';
import { homeFiles } from '../../libs/basics/process/home.ts';
import type { ValuesOf } from '../../libs/basics/process/settings.ts';
import { type Ports, removedMessage } from '../../libs/transport/service/servers.ts';
import { agentsFolder } from '../../services/agent/node/open-node.ts';
import { ownNodeName } from '../../services/agent/protocol/join.ts';
import { etcdFolder, hasEtcdData } from './etcd.ts';
import { checkFree, choosePorts } from './ports.ts';
import { findProgram } from './programs.ts';
import { readServerState, type ServerFile, type ServerState, writeServerFile } from './server-file.ts';
import type { serverSettings } from './settings.ts';

export interface ServerRequest extends ValuesOf<typeof serverSettings> {
  readonly home: string;
  readonly nodeName: string;
  readonly port: number;
  readonly forceAlone: boolean;
  /** A backup to found the cluster from. */
  readonly restore: string;
  /** The operator's own NATS, store and keys. Each is empty if not given. */
  readonly nats: string;
  readonly store: string;
  readonly keys: string;
}

/** A node that has run here keeps its name, and with that its pods and volumes. */
function nameFor({ home, nodeName }: ServerRequest, saved: ServerState | undefined): string {
  if (saved && nodeName && nodeName !== saved.name) refuse(`${home} belongs to server ${saved.name}, not ${nodeName}`);
  return saved?.name ?? (nodeName || (existsSync(join(agentsFolder(home), 'node-1')) ? 'node-1' : ownNodeName()));
}

function runsEtcd({ home, etcd, join: token, store, restore }: ServerRequest, saved: ServerState | undefined): boolean {
  if (saved?.ports.etcd) return store === '' || refuse(`${home} holds a member of etcd, so it takes no --store`);
  if (etcd && store !== '') refuse('give --etcd for a supervised etcd, or --store for your own, not both');
  if (store !== '' || (!etcd && token === '')) return false;
  const hasState = existsSync(join(home, 'storage')) || saved?.standing === 'member';
  if (!hasState || restore !== '') return true;
  const remedy = etcd ? 'run "berth backup FILE" on it, then add --restore FILE' : 'join with another BERTH_HOME';
  return refuse(`${home} has run on another store than a supervised etcd; ${remedy}`);
}

/** Other servers know this one by its address and ports, so those cannot change while it is a member of etcd. */
async function portsFor(request: ServerRequest, saved: ServerState | undefined, etcd: boolean): Promise<Ports> {
  const { listen, port, nats, store } = request;
  const stays = saved?.host === listen && (port === 0 || port === saved.ports.api);
  if (saved?.ports.etcd && !stays) {
    refuse(
      `server ${saved.name} is known to etcd by --listen ${saved.host} --port ${saved.ports.api}; ` +
        'to move it, remove it and join again',
    );
  }
  const chosen = await choosePorts(listen, port);
  const take = (role: keyof Ports, wanted = true): number =>
    wanted ? (stays && saved.ports[role]) || chosen[role] : 0;
  return {
    api: take('api'),
    nats: take('nats', nats === ''),
    natsRoutes: take('natsRoutes', nats === '' && (etcd || store !== '')),
    etcd: take('etcd', etcd),
    etcdPeers: take('etcdPeers', etcd),
  };
}

/** Decides this server's name and ports, and joins the others if needed. The token is spent after all local checks. */
export async function enrol(request: ServerRequest): Promise<ServerFile> {
  const { home, listen: host, join: token, forceAlone, restore } = request;
  const found = await readServerState(home);
  const hasLostMembership =
    found?.standing === 'removed' || (found?.standing === 'member' && !!found.ports.etcd && !hasEtcdData(home));
  const startsOver = hasLostMembership && (token !== '' || restore !== '');
  if (found?.standing === 'removed' && !startsOver) refuse(removedMessage(found.name));
  const saved = startsOver ? undefined : found;
  const name = nameFor(request, found);
  const ports = await portsFor(request, saved, runsEtcd(request, saved));
  if (forceAlone && !(saved?.ports.etcd && saved.standing !== 'joining'))
    refuse('--force-alone is for a server that has run on a supervised etcd');
  if (restore !== '' && (!ports.etcd || token !== '')) refuse('--restore goes with --etcd, and not with --join');
  if (restore !== '' && saved?.standing !== 'founding' && hasEtcdData(home)) {
    refuse(`${etcdFolder(home)} holds data; to go back to the backup, stop every server and move that folder away`);
  }
  if (ports.nats) findProgram('nats-server');
  if (ports.etcd) findProgram('etcd');
  for (const port of Object.values(ports).filter(Boolean)) await checkFree(host, port);

  if (saved && restore === '') return writeServerFile(home, { ...saved, host, ports });
  if (token === '') return writeServerFile(home, { name, host, ports, standing: 'founding', peers: [] });
  if (request.keys !== '') refuse('a server that joins is given the keys, so it takes no --keys');
  const peers = await (await import('./join-servers.ts')).joinServers(token, { name, host, ports }, home);
  // A removed server's etcd data and its revoked token are no longer valid.
  for (const path of [etcdFolder(home), homeFiles.adminToken(home)]) await rm(path, { recursive: true, force: true });
  return writeServerFile(home, { name, host, ports, standing: 'joining', peers });
}

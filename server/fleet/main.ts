import { existsSync } from 'node:fs';
import { isDeepStrictEqual } from 'node:util';
import { TokenService } from '../../gen/berth/v1/token_service_pb.ts';
import { createDeferred, createScope } from '../../libs/basics/async/wait.ts';
import { BerthError, refuse } from '../../libs/basics/errors/berth-error.ts';
import { readSecret } from '../../libs/basics/files/private-files.ts';
import { homeFiles } from '../../libs/basics/process/home.ts';
import type { Logger } from '../../libs/basics/process/logger.ts';
import { createChannel } from '../../libs/transport/rpc/channel.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import {
  type LocalServer,
  removedMessage,
  type ServerInfo,
  serverInfoOf,
} from '../../libs/transport/service/servers.ts';
import type { ClusterKeys } from '../../libs/transport/trust/keys.ts';
import { openKeys } from '../bus-and-keys.ts';
import type { Teardown } from '../lifecycle/shutdown.ts';
import type { BackupSource } from '../restore/backup-source.ts';
import type { ServerContext } from './context.ts';
import { enrol, type ServerRequest } from './enrol.ts';
import { startEtcd } from './etcd.ts';
import { startNats } from './nats.ts';
import { findProgram } from './programs.ts';

const JOIN_LIFETIME_SECONDS = 3_600;

export interface ServerOptions extends ServerRequest {
  readonly certificateLifetime: number;
  readonly slugStore: string;
  /** The backup that `restore` names. */
  readonly source?: BackupSource;
  readonly log: Logger;
  readonly teardown: Teardown;
}

interface RunningServer {
  readonly own: LocalServer;
  readonly keys: ClusterKeys;
  /** Settings that override the services' flags. */
  readonly settings: { readonly nats: string; readonly store: string; readonly port: number };
  /** The advice to print once the server is ready. */
  nextSteps(apiAddress: string): Promise<string[]>;
  readonly storeReady: Promise<void>;
  /** Rejects if the other servers remove this one. */
  readonly removed: Promise<never>;
}

async function createJoinToken(home: string, address: string, keys: ClusterKeys): Promise<string> {
  const token = await readSecret(homeFiles.adminToken(home));
  const channel = createChannel({ address, token, ca: keys.authority.certificate });
  const access = { case: 'join', value: { uses: 1 } } as const;
  const created = await createClient(TokenService, channel)
    .createToken({ subject: 'nodes', access, lifetimeSeconds: JOIN_LIFETIME_SECONDS })
    .finally(() => channel.close());
  return created.token;
}

/** Starts what `berth up --listen` needs before its services: enrols this server, then starts NATS and etcd. */
export async function startServer(options: ServerOptions): Promise<RunningServer> {
  const { home, log, teardown, forceAlone } = options;
  const backup = options.source && (await (await import('./from-backup.ts')).checkBackup(options.source, options));
  const file = await enrol(options);
  const { name, host, ports, standing } = file.state();
  if (standing !== 'founding' && options.keys === '' && !existsSync(homeFiles.keys(home))) {
    refuse(`${homeFiles.keys(home)} is gone; copy it from another server`);
  }
  const keys = backup?.keys ?? (await openKeys(home, options.keys));
  const open = createScope();
  const removed = createDeferred<never>();
  const refusal = new BerthError('FailedPrecondition', removedMessage(name));
  let removal: Promise<never> | undefined;
  const context: ServerContext = {
    home,
    file,
    keys,
    log,
    teardown,
    lifetimeMs: options.certificateLifetime,
    signal: open.signal,
    markRemoved() {
      removal ??= file.update({ standing: 'removed' }).then(() => Promise.reject(refusal));
      removal.catch(removed.reject);
    },
  };
  removed.promise.catch(() => open.abort());
  if (forceAlone) await file.update({ peers: [] });

  const nats = ports.nats ? await startNats(context, findProgram('nats-server')) : undefined;
  const etcd = ports.etcd ? await startEtcd(context, { program: findProgram('etcd'), forceAlone }) : undefined;
  teardown.add({ close: async () => open.abort() });

  async function awaitStore(): Promise<void> {
    await etcd?.ready.catch((error) => removal ?? Promise.reject(error));
    if (etcd) await backup?.restoreInto(etcd.settings);
    if (forceAlone) await file.update({ standing: 'founding' });
  }
  const storeReady = awaitStore();
  storeReady.catch(() => {});

  async function updatePeers(servers: readonly ServerInfo[]): Promise<void> {
    if (!servers.some((server) => server.name === name)) context.markRemoved();
    if (removal) return;
    const peers = servers.filter((server) => server.name !== name).map(serverInfoOf);
    if (file.state().standing === 'member' && isDeepStrictEqual(peers, file.state().peers)) return;
    await file.update({ peers, standing: 'member' });
    await nats?.savePeers();
  }

  const store = etcd?.settings.store ?? options.store;

  async function nextSteps(apiAddress: string): Promise<string[]> {
    if (backup) return ['It stays paused: see "berth restore --status", then "berth restore --release".'];
    const invite = `"berth token create --join" invites a node${store ? ', and "berth server token" a server' : ''}.`;
    // Only the first start prints a token, so that restarts do not fill a journal with live ones.
    if (standing !== 'founding') return [invite];
    const token = await createJoinToken(home, apiAddress, keys);
    return ['To add a machine within the hour, run this on it:', `  berth agent --join ${token}`, invite];
  }

  return {
    keys,
    settings: { nats: nats?.url ?? options.nats, store, port: ports.api, ...etcd?.settings },
    nextSteps,
    storeReady,
    removed: removed.promise,
    own: {
      name,
      host,
      ports,
      alone: store === '',
      isFounding: () => store === '' || (etcd !== undefined && file.state().standing === 'founding'),
      wasAdmitted: () => file.state().standing !== 'founding',
      updatePeers,
      removeMember: async (server) => etcd?.removeMember(server),
    },
  };
}

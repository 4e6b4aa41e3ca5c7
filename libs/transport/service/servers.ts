// The servers of a fleet (`berth up --listen`), as the store records them and as their own services see them.
import type { MessageInitShape } from '@bufbuild/protobuf';
import { type StoredServer, StoredServerSchema } from '../../../gen/berth/internal/v1/servers_pb.ts';
import type { Operation } from '../../../gen/berth/internal/v1/storage_pb.ts';
import { fromBinary, toBinary } from '../../basics/codec/codec.ts';
import { joinHostPort } from '../../basics/net/address.ts';
import type { Bus } from '../bus/bus.ts';
import { encodeToken } from '../bus/subjects.ts';
import { put } from '../store/operations.ts';
import type { Store } from '../store/store.ts';

export const SERVERS = 'servers';
/** etcd advises no more: each member makes every write slower. */
export const SERVERS_MAX = 7;
const PRESENCE_TIMEOUT_MS = 2_000;

/** A port is 0 if the server does not run that program itself. */
export type Ports = Readonly<Record<'api' | 'nats' | 'natsRoutes' | 'etcd' | 'etcdPeers', number>>;

export interface ServerInfo {
  readonly name: string;
  readonly host: string;
  readonly ports?: Ports;
}

/** The server that hosts this process's services. */
export interface LocalServer extends ServerInfo {
  /** True if its store is LMDB, which no other server can share. */
  readonly alone: boolean;
  /** True if it is starting a cluster. Any other servers in the store then come from a backup, or were given up on. */
  isFounding(): boolean;
  /** True if it has been a member. If the store then lists only other servers, they have removed this one. */
  wasAdmitted(): boolean;
  /** Called with all the servers once this one is a member, and again at each change. */
  updatePeers(servers: readonly ServerInfo[]): Promise<void>;
  /** Removes another server from the supervised etcd, if there is one. Safe to repeat. */
  removeMember(server: ServerInfo): Promise<void>;
}

/** Copies only these fields from a stored record. */
export function serverInfoOf({ name, host, ports }: ServerInfo): ServerInfo {
  const { api = 0, nats = 0, natsRoutes = 0, etcd = 0, etcdPeers = 0 } = ports ?? {};
  return { name, host, ports: { api, nats, natsRoutes, etcd, etcdPeers } };
}

export const addressOf = ({ host, ports }: ServerInfo, port: keyof Ports): string =>
  joinHostPort(host, ports?.[port] ?? 0);

/** A server that is up answers any request here. */
export const serverPingSubject = (name: string): string => `berth.servers.${encodeToken(name)}`;

export function isServerUp(bus: Bus, name: string): Promise<boolean> {
  return bus.request(serverPingSubject(name), new Uint8Array(), { timeoutMs: PRESENCE_TIMEOUT_MS }).then(
    () => true,
    () => false,
  );
}

export function removedMessage(name: string): string {
  return `server ${name} was removed from its cluster; to bring it back, start it again with --join and a new token`;
}

/** In order of name. */
export async function listServers(store: Store): Promise<StoredServer[]> {
  const { entries } = await store.list({ collection: SERVERS, limit: 1_000 });
  return entries.map(({ value }) => fromBinary(StoredServerSchema, value));
}

export function putServer(
  server: MessageInitShape<typeof StoredServerSchema> & { name: string },
  ifRevision?: bigint,
): Operation {
  return put({ collection: SERVERS, key: server.name, ifRevision }, toBinary(StoredServerSchema, server));
}

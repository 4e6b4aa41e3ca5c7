import type { Socket } from 'node:net';
import { localUserOf } from '../../basics/net/local-user.ts';
import { splitKey } from '../resources/metadata.ts';
import { TENANT_USERS } from '../tenants/namespaces.ts';
import type { TrafficSource } from './backends.ts';
import type { RouteTable } from './route-table.ts';

type Tenants = Pick<RouteTable, 'tenants'>;

const localUsers = new WeakMap<Socket, ReturnType<typeof localUserOf>>();

/**
 * How a pod in one namespace reaches a Service in another, or undefined if it may not. A tenant's pods reach only their
 * own namespace's Services. The administrators' pods reach any.
 */
export function admitPod({ tenants }: Tenants, from: string, to: string): TrafficSource | undefined {
  if (!tenants.has(from)) return 'internal';
  return from === to ? 'tenant' : undefined;
}

/**
 * Like `admitPod`, for a client on this machine, where a tenant's host process is identified by its user id. `service`
 * is "namespace/name". In a cluster without tenants it costs nothing.
 */
export async function admitLocalClient(
  { tenants }: Tenants,
  client: Socket,
  service: string,
): Promise<TrafficSource | undefined> {
  if (tenants.size === 0) return 'internal';
  const asked = localUsers.get(client) ?? localUserOf(client);
  localUsers.set(client, asked);
  const user = await asked;
  // Tenants' host processes are never placed on a system that cannot identify a socket's user.
  if (typeof user === 'string') return user === 'unsupported' ? 'internal' : undefined;
  if (user < TENANT_USERS.first || user > TENANT_USERS.last) return 'internal';
  return tenants.get(splitKey(service).namespace) === user ? 'tenant' : undefined;
}

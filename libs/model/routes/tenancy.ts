import type { Socket } from 'node:net';
import { localUserOf } from '../../basics/net/local-user.ts';
import { splitKey } from '../resources/metadata.ts';
import { TENANT_USERS } from '../tenants/namespaces.ts';
import type { RouteTable } from './route-table.ts';

type Tenants = Pick<RouteTable, 'tenants'>;

const localUsers = new WeakMap<Socket, ReturnType<typeof localUserOf>>();

/** A tenant's pods reach only their own namespace's Services. The administrators' pods reach any. */
export function mayReach({ tenants }: Tenants, from: string, to: string): boolean {
  return from === to || !tenants.has(from);
}

/**
 * Like `mayReach`, for a client on this machine, where a tenant's host process is identified by its user id. `service`
 * is "namespace/name". In a cluster without tenants it costs nothing.
 */
export async function mayReachLocally({ tenants }: Tenants, client: Socket, service: string): Promise<boolean> {
  if (tenants.size === 0) return true;
  const asked = localUsers.get(client) ?? localUserOf(client);
  localUsers.set(client, asked);
  const user = await asked;
  // Tenants' host processes are never placed on a system that cannot identify a socket's user.
  if (typeof user === 'string') return user === 'unsupported';
  const isTenant = user >= TENANT_USERS.first && user <= TENANT_USERS.last;
  return !isTenant || tenants.get(splitKey(service).namespace) === user;
}

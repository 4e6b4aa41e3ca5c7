// Who may use a Service's own name and ports. What an Ingress names is open to all.

import type { Socket } from 'node:net';
import type { ServiceRoute } from '../../gen/berth/internal/v1/routes_pb.ts';
import { contains, tryParseCidr } from '../../libs/basics/net/ipv4.ts';
import { isFromThisMachine, LOOPBACK } from '../../libs/basics/net/listeners.ts';
import { keyOf } from '../../libs/model/resources/metadata.ts';
import { isPodAddress, type TrafficSource } from '../../libs/model/routes/backends.ts';
import type { RouteTable } from '../../libs/model/routes/route-table.ts';
import { admitLocalClient } from '../../libs/model/routes/tenancy.ts';

type Routes = Pick<RouteTable, 'network' | 'tenants' | 'tenantPods' | 'hasPolicies'>;

const unmapped = (address = ''): string => address.replace(/^::ffff:/, '');

export function isOpenTo({ outward, sourceRanges }: ServiceRoute, client: Socket): boolean {
  const address = unmapped(client.remoteAddress);
  return outward || sourceRanges.flatMap((text) => tryParseCidr(text) ?? []).some((range) => contains(range, address));
}

const isOnMachine = (table: Routes, client: Socket): boolean =>
  isFromThisMachine(client) && !isPodAddress(table, unmapped(client.remoteAddress));

/** Only this machine's rules lead a pod to loopback. At any other address, a stranger could have a pod's address too. */
function tenantOf(table: Routes, client: Socket): string | undefined {
  return unmapped(client.localAddress) === LOOPBACK ? table.tenantPods.get(unmapped(client.remoteAddress)) : undefined;
}

/** Whether the client may learn of Services that are not open to it. */
export function isInside(table: Routes, client: Socket): boolean {
  return isOnMachine(table, client) || tenantOf(table, client) !== undefined;
}

/** For a router port. Undefined if the client may not use it. */
export async function admitInside(
  table: Routes,
  client: Socket,
  route: ServiceRoute,
): Promise<TrafficSource | undefined> {
  if (isOnMachine(table, client)) return admitLocalClient(table, client, keyOf(route));
  // The router's own connection would pass every NetworkPolicy.
  return tenantOf(table, client) === route.namespace && !table.hasPolicies(route.namespace) ? 'tenant' : undefined;
}

export async function admitToName(
  table: Routes,
  client: Socket,
  route: ServiceRoute,
): Promise<TrafficSource | undefined> {
  // Finding a local client's user is slow, and changes nothing here.
  if (route.outward && !route.internalLocal && !route.externalLocal) return 'external';
  return (await admitInside(table, client, route)) ?? (isOpenTo(route, client) ? 'external' : undefined);
}

/** As in the kernel's rules, source ranges do not close the port on loopback, where it is one more router port. */
export async function admitToNodePort(
  table: Routes,
  client: Socket,
  route: ServiceRoute,
): Promise<TrafficSource | undefined> {
  if (isOpenTo(route, client)) return 'external';
  return unmapped(client.localAddress) === LOOPBACK ? admitInside(table, client, route) : undefined;
}

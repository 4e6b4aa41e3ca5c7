import type { Endpoint, ServiceRoute } from '../../../gen/berth/internal/v1/routes_pb.ts';
import { getOrAdd } from '../../basics/collections/maps.ts';
import { contains, tryParseCidr } from '../../basics/net/ipv4.ts';
import { CLUSTER_DOMAIN } from '../network/addresses.ts';
import type { Session } from './affinity.ts';
import type { PodAddress, RouteTable } from './route-table.ts';
import type { RoutesCache } from './routes-cache.ts';
import { isTcp } from './services.ts';
import { createMachineWatch, ownAddresses, type ThisMachine } from './this-machine.ts';

const EXTERNAL_NAME_HOPS_MAX = 4;
const SERVICE_SUFFIX = `.svc.${CLUSTER_DOMAIN}`;

/**
 * Where a connection comes from, which decides the traffic policy. As in Kubernetes, neither policy holds for an
 * Ingress. "tenant" is internal traffic from a tenant's pod, which must not gain the machine's rights on the way.
 */
export type TrafficSource = 'internal' | 'tenant' | 'external' | 'ingress';

/** Where a process on this machine connects, on a client's behalf, to reach a TCP port. */
export interface Backends {
  /** The same array until the Service or its endpoints change. */
  targetsOf(service: string, port: number, source: TrafficSource): readonly PodAddress[];
  /** For the name of one endpoint. The port is one that it declares, or one of its Service's. */
  peerTargetsOf(namespace: string, endpoint: Endpoint, port: number, source: TrafficSource): PodAddress[];
  /** Undefined unless the Service has session affinity. */
  sessionOf(service: string, port: number, client: string | undefined): Session | undefined;
  machine(): ThisMachine;
}

export function isPodAddress(table: Pick<RouteTable, 'network'>, address: string): boolean {
  const range = tryParseCidr(table.network()?.podRange ?? '');
  return range !== undefined && contains(range, address);
}

function servingPort({ address, hostPorts, targets }: Endpoint, port: number, hasPodNetwork: boolean): PodAddress[] {
  if (!hasPodNetwork) return hostPorts[port] ? [{ host: address, port: hostPorts[port] }] : [];
  const target = targets.find((each) => isTcp(each) && each.servicePort === port);
  return target ? [{ host: target.address, port: target.port }] : [];
}

export function createBackends(
  routes: Pick<RoutesCache, 'table' | 'onChange'>,
  readAddresses: () => string[] = ownAddresses,
): Backends {
  const { table } = routes;
  const machine = createMachineWatch(routes, readAddresses);
  /** By Service, and then by port and restrictions. */
  const cached = new Map<string, Map<string, PodAddress[]>>();
  let cachedFor: ThisMachine | undefined;

  routes.onChange(({ whole, serviceKeys }) => {
    if (whole) cached.clear();
    for (const service of serviceKeys) cached.delete(service);
  });

  /** NetworkPolicies admit whatever comes from a node, so they could not tell such a client from the machine. */
  const wouldEvadePolicies = (namespace: string, source: TrafficSource): boolean =>
    source === 'tenant' && table.hasPolicies(namespace);

  function externalTargets(
    { namespace, externalName }: ServiceRoute,
    port: number,
    source: TrafficSource,
    hops: number,
  ): readonly PodAddress[] {
    // The connection would come from the machine itself, which may reach what a tenant may not.
    if (table.tenants.has(namespace) || hops === EXTERNAL_NAME_HOPS_MAX) return [];
    if (!externalName.endsWith(SERVICE_SUFFIX)) return [{ host: externalName, port }];
    const next = externalName.slice(0, -SERVICE_SUFFIX.length).split('.').reverse().join('/');
    return source === 'ingress' && table.services.get(next)?.closedBy ? [] : targetsOf(next, port, source, hops + 1);
  }

  function targetsOf(service: string, port: number, source: TrafficSource, hops = 0): readonly PodAddress[] {
    const route = table.services.get(service);
    if (route === undefined) return [];
    if (route.externalName) return externalTargets(route, port, source, hops);
    const here = machine();
    if (cachedFor !== here) cached.clear();
    cachedFor = here;
    const onlyLocal = source === 'external' ? route.externalLocal : source !== 'ingress' && route.internalLocal;
    const onlyHostPorts = wouldEvadePolicies(route.namespace, source);
    const byPort = getOrAdd(cached, service, () => new Map<string, PodAddress[]>());
    return getOrAdd(byPort, `${port} ${onlyLocal} ${onlyHostPorts}`, () =>
      [...table.endpointsOf(service).values()]
        .filter(({ node, address }) => !onlyLocal || here.nodes.has(node) || here.hasAddress(address))
        .filter(({ dnsAddress }) => !onlyHostPorts || !isPodAddress(table, dnsAddress))
        .flatMap((endpoint) => servingPort(endpoint, port, here.hasPodNetwork)),
    );
  }

  return {
    targetsOf,
    peerTargetsOf(namespace, endpoint, port, source) {
      const { address, dnsAddress, podPorts } = endpoint;
      if (wouldEvadePolicies(namespace, source) && isPodAddress(table, dnsAddress)) return [];
      const { hasPodNetwork } = machine();
      const declared = podPorts.find((each) => isTcp(each) && each.containerPort === port);
      if (declared?.podPort && hasPodNetwork) return [{ host: dnsAddress, port: declared.podPort }];
      if (declared?.hostPort) return [{ host: address, port: declared.hostPort }];
      return servingPort(endpoint, port, hasPodNetwork);
    },
    sessionOf(service, port, client) {
      const seconds = table.services.get(service)?.affinitySeconds;
      return seconds ? { key: `${service} ${port} ${client}`, seconds } : undefined;
    },
    machine,
  };
}

import type { Endpoint } from '../../../gen/berth/internal/v1/routes_pb.ts';
import { getOrAdd } from '../../basics/collections/maps.ts';
import { CLUSTER_DOMAIN } from '../network/addresses.ts';
import type { PodAddress } from './route-table.ts';
import type { RoutesCache } from './routes-cache.ts';
import { ownAddresses, type ThisMachine, thisMachineIn } from './this-machine.ts';

/** A machine may get its address after Berth has started. */
const ADDRESSES_VALID_MS = 5_000;
const EXTERNAL_NAME_HOPS_MAX = 4;
const SERVICE_SUFFIX = `.svc.${CLUSTER_DOMAIN}`;

/** Which of a Service's traffic policies applies. As in Kubernetes, neither does to an Ingress. */
export type Traffic = 'internal' | 'external' | 'ingress';

/** Where a process on this machine connects, on a client's behalf, to reach a TCP port of a Service. */
export interface Backends {
  /** The same array until the Service or its endpoints change. */
  targetsOf(service: string, port: number, traffic: Traffic): readonly PodAddress[];
  machine(): ThisMachine;
}

export function createBackends(
  { table, onChange }: Pick<RoutesCache, 'table' | 'onChange'>,
  readAddresses: () => string[] = ownAddresses,
): Backends {
  const cached = new Map<string, Map<string, PodAddress[]>>();
  let addresses: string[] = [];
  let readAtMs = -Infinity;
  let known: ThisMachine | undefined;

  onChange(({ network, serviceKeys }) => {
    if (network) known = undefined;
    for (const service of serviceKeys) cached.delete(service);
  });

  function machine(): ThisMachine {
    if (performance.now() - readAtMs > ADDRESSES_VALID_MS) {
      const now = readAddresses();
      if (String(now) !== String(addresses)) known = undefined;
      [addresses, readAtMs] = [now, performance.now()];
    }
    if (known === undefined) {
      known = thisMachineIn(table, addresses);
      cached.clear();
    }
    return known;
  }

  function addressOf({ address, hostPorts, targets }: Endpoint, port: number, hasPodNetwork: boolean): PodAddress[] {
    if (!hasPodNetwork) return hostPorts[port] ? [{ host: address, port: hostPorts[port] }] : [];
    const target = targets.find(({ protocol, servicePort }) => protocol === 'TCP' && servicePort === port);
    return target ? [{ host: target.address, port: target.port }] : [];
  }

  function targetsOf(service: string, port: number, traffic: Traffic, hops = 0): readonly PodAddress[] {
    const route = table.services.get(service);
    if (route === undefined) return [];
    if (route.externalName) {
      // The connection would come from the machine itself, which may reach what a tenant may not.
      if (table.tenants.has(route.namespace) || hops === EXTERNAL_NAME_HOPS_MAX) return [];
      if (!route.externalName.endsWith(SERVICE_SUFFIX)) return [{ host: route.externalName, port }];
      const next = route.externalName.slice(0, -SERVICE_SUFFIX.length).split('.').reverse().join('/');
      return traffic === 'ingress' && table.services.get(next)?.closedBy
        ? []
        : targetsOf(next, port, traffic, hops + 1);
    }
    const { nodes, hasAddress, hasPodNetwork } = machine();
    const onlyLocal =
      (traffic === 'internal' && route.internalLocal) || (traffic === 'external' && route.externalLocal);
    return getOrAdd(
      getOrAdd(cached, service, () => new Map()),
      `${port} ${onlyLocal}`,
      () =>
        [...table.endpointsOf(service).values()]
          .filter(({ node, address }) => !onlyLocal || nodes.has(node) || hasAddress(address))
          .flatMap((endpoint) => addressOf(endpoint, port, hasPodNetwork)),
    );
  }

  return { targetsOf, machine };
}

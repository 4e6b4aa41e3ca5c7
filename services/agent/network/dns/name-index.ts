import { isIPv4 } from 'node:net';
import type { Endpoint, ServiceRoute } from '../../../../gen/berth/internal/v1/routes_pb.ts';
import { addToGroup, getOrAdd, removeFromGroup } from '../../../../libs/basics/collections/maps.ts';
import { splitKey } from '../../../../libs/model/resources/metadata.ts';
import type { RouteChanges, RouteTable } from '../../../../libs/model/routes/route-table.ts';

/** A Service, or one of its endpoints. */
export interface AddressOwner {
  readonly service: ServiceRoute;
  readonly endpoint?: Endpoint;
}

/** What DNS must look up in the routes other than by a Service's name. Services are keyed by "namespace/name". */
export interface NameIndex {
  hasServices(namespace: string): boolean;
  /** The Service's endpoints that have an address, by the label that each has under it. */
  endpointsByLabel(service: string): ReadonlyMap<string, ReadonlySet<Endpoint>>;
  ownersOf(address: string): AddressOwner[];
  routesChanged(changes: RouteChanges): void;
}

/** An endpoint without a host name goes by its address, as in "10-244-1-7". */
export function labelOf({ hostname, dnsAddress }: Endpoint): string {
  // A pod's name, which a StatefulSet's pod has as its host name, may be too long for a label, or have dots.
  return /^[a-z\d-]{1,63}$/.test(hostname) ? hostname : dnsAddress.replaceAll('.', '-');
}

/** Nothing is indexed until it is asked for, and then only what has changed since. */
export function createNameIndex(routes: RouteTable): NameIndex {
  const labelled = new Map<string, Map<string, Set<Endpoint>>>();
  const servicesByNamespace = new Map<string, Set<string>>();
  const ownersByAddress = new Map<string, AddressOwner[]>();
  const addressesByService = new Map<string, string[]>();
  const staleAddresses = new Set<string>();

  function markChanged(key: string): void {
    const exists = routes.services.has(key);
    labelled.delete(key);
    (exists ? addToGroup : removeFromGroup)(servicesByNamespace, splitKey(key).namespace, key);
    if (exists || addressesByService.has(key)) staleAddresses.add(key);
    else staleAddresses.delete(key);
  }

  function reindexAddresses(key: string): void {
    for (const address of addressesByService.get(key) ?? []) {
      const others = ownersByAddress
        .get(address)
        ?.filter(({ service }) => `${service.namespace}/${service.name}` !== key);
      if (others?.length) ownersByAddress.set(address, others);
      else ownersByAddress.delete(address);
    }
    addressesByService.delete(key);
    const service = routes.services.get(key);
    if (!service) return;
    const add = (address: string, owner: AddressOwner): void => {
      if (address === '') return;
      ownersByAddress.set(address, ownersByAddress.get(address)?.concat(owner) ?? [owner]);
      getOrAdd(addressesByService, key, () => []).push(address);
    };
    add(service.clusterIp, { service });
    for (const endpoint of routes.endpointsOf(key).values()) {
      if (service.headless || endpoint.hostname) add(endpoint.dnsAddress, { service, endpoint });
    }
  }

  function labelEndpoints(key: string): Map<string, Set<Endpoint>> {
    const byLabel = new Map<string, Set<Endpoint>>();
    for (const endpoint of routes.endpointsOf(key).values()) {
      if (isIPv4(endpoint.dnsAddress)) addToGroup(byLabel, labelOf(endpoint), endpoint);
    }
    return byLabel;
  }

  for (const key of routes.services.keys()) markChanged(key);
  return {
    hasServices: (namespace) => servicesByNamespace.has(namespace),
    endpointsByLabel: (service) => getOrAdd(labelled, service, () => labelEndpoints(service)),
    ownersOf(address) {
      for (const key of staleAddresses) reindexAddresses(key);
      staleAddresses.clear();
      return ownersByAddress.get(address) ?? [];
    },
    routesChanged({ whole, serviceKeys }) {
      const known = whole ? [...servicesByNamespace.values()].flatMap((keys) => [...keys]) : [];
      for (const key of [...known, ...serviceKeys]) markChanged(key);
    },
  };
}

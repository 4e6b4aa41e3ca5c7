import {
  type Endpoint,
  EndpointSchema,
  type IngressRoute,
  IngressRouteSchema,
  type ServiceRoute,
  ServiceRouteSchema,
  TenantRouteSchema,
} from '../../../gen/berth/internal/v1/routes_pb.ts';
import { fromBinary } from '../../basics/codec/codec.ts';
import type { FeedEntry } from '../../transport/feed/feed-source.ts';

/** The feed's name. */
export const ROUTES = 'routes';

/** Each takes "namespace/name". */
export const routeKeys = {
  service: (service: string): string => `service/${service}`,
  endpoint: (service: string, podName: string): string => `endpoint/${service}/${podName}`,
  ingress: (ingress: string): string => `ingress/${ingress}`,
  /** Takes the namespace alone. */
  tenant: (namespace: string): string => `tenant/${namespace}`,
};

/** Where one port of one pod is reached. */
export interface PodAddress {
  readonly host: string;
  readonly port: number;
}

/** Which types of entry a batch changed. `peers` are the endpoints that have host names of their own. */
export type RouteChanges = Record<'services' | 'ingresses' | 'peers', boolean>;

const NO_ENDPOINTS: ReadonlyMap<string, Endpoint> = new Map();

/** The routes feed, decoded. Services and Ingresses are keyed by "namespace/name". */
export interface RouteTable {
  readonly entries: ReadonlyMap<string, FeedEntry>;
  readonly services: ReadonlyMap<string, ServiceRoute>;
  readonly ingresses: ReadonlyMap<string, IngressRoute>;
  /** Tenants' namespaces, each with the user id of its host processes. */
  readonly tenants: ReadonlyMap<string, number>;
  /** By pod name. */
  endpointsOf(service: string): ReadonlyMap<string, Endpoint>;
  /** The same array until the Service's endpoints change. */
  targetsOf(service: string, port: number): readonly PodAddress[];
  apply(entries: readonly FeedEntry[], whole: boolean): RouteChanges;
}

export function createRouteTable(): RouteTable {
  const entries = new Map<string, FeedEntry>();
  const services = new Map<string, ServiceRoute>();
  const ingresses = new Map<string, IngressRoute>();
  const tenants = new Map<string, number>();
  const endpoints = new Map<string, Map<string, Endpoint>>();
  const targets = new Map<string, Map<number, PodAddress[]>>();

  function applyEndpoint(service: string, pod: string, entry: FeedEntry, changes: RouteChanges): void {
    const byPod = endpoints.get(service) ?? new Map<string, Endpoint>();
    const next = entry.deleted ? undefined : fromBinary(EndpointSchema, entry.value);
    if (next?.hostname || byPod.get(pod)?.hostname) changes.peers = true;
    if (next) byPod.set(pod, next);
    else byPod.delete(pod);
    if (byPod.size > 0) endpoints.set(service, byPod);
    else endpoints.delete(service);
    targets.delete(service);
  }

  function applyEntry(entry: FeedEntry, changes: RouteChanges): void {
    const [type, namespace = '', name, pod = ''] = entry.key.split('/');
    const key = `${namespace}/${name}`;
    if (type === 'endpoint') applyEndpoint(key, pod, entry, changes);
    else if (type === 'service') {
      changes.services = true;
      targets.delete(key);
      if (entry.deleted) services.delete(key);
      else services.set(key, fromBinary(ServiceRouteSchema, entry.value));
    } else if (type === 'ingress') {
      changes.ingresses = true;
      if (entry.deleted) ingresses.delete(key);
      else ingresses.set(key, fromBinary(IngressRouteSchema, entry.value));
    } else if (type === 'tenant') {
      changes.services = true;
      if (entry.deleted) tenants.delete(namespace);
      else tenants.set(namespace, fromBinary(TenantRouteSchema, entry.value).user);
    }
    if (entry.deleted) entries.delete(entry.key);
    else entries.set(entry.key, entry);
  }

  const endpointsOf = (service: string): ReadonlyMap<string, Endpoint> => endpoints.get(service) ?? NO_ENDPOINTS;

  return {
    entries,
    services,
    ingresses,
    tenants,
    endpointsOf,
    targetsOf(service, port) {
      const known = targets.get(service)?.get(port);
      if (known) return known;
      const found = [...endpointsOf(service).values()].flatMap(({ address, hostPorts }) => {
        const hostPort = hostPorts[port];
        return hostPort ? [{ host: address, port: hostPort }] : [];
      });
      if (found.length > 0) targets.set(service, (targets.get(service) ?? new Map()).set(port, found));
      return found;
    },
    apply(changed, whole) {
      const changes = { services: whole, ingresses: whole, peers: whole };
      if (whole) for (const map of [entries, services, ingresses, tenants, endpoints, targets]) map.clear();
      for (const entry of changed) applyEntry(entry, changes);
      return changes;
    },
  };
}

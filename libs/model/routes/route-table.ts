import {
  ApiRouteSchema,
  type Endpoint,
  EndpointSchema,
  type IngressRoute,
  IngressRouteSchema,
  type NetworkRoute,
  NetworkRouteSchema,
  type NodeRoute,
  NodeRouteSchema,
  type ServiceRoute,
  ServiceRouteSchema,
  TenantRouteSchema,
} from '../../../gen/berth/internal/v1/routes_pb.ts';
import { fromBinary } from '../../basics/codec/codec.ts';
import { addToGroup, removeFromGroup } from '../../basics/collections/maps.ts';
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
  /** Has no value. There is one for each tenant's pod on the pod network. */
  tenantPod: (namespace: string, address: string): string => `tenant-pod/${namespace}/${address}`,
  policy: (policy: string): string => `policy/${policy}`,
  /** Takes the name alone. */
  node: (node: string): string => `node/${node}`,
  network: 'network',
  api: 'api',
};

/** Where one port of one pod is reached. */
export interface PodAddress {
  readonly host: string;
  readonly port: number;
}

/** What one batch changed. */
export interface RouteChanges {
  /** The batch replaced the whole table, so anything may have gone. */
  readonly whole: boolean;
  readonly entries: readonly FeedEntry[];
  /** The Services that changed, or whose endpoints did. */
  readonly serviceKeys: Set<string>;
  services: boolean;
  ingresses: boolean;
  /** An endpoint that has a host name of its own. */
  peers: boolean;
  /** The network, a node, or api's addresses. */
  network: boolean;
}

const NO_ENDPOINTS: ReadonlyMap<string, Endpoint> = new Map();

/** The routes feed, decoded. Services and Ingresses are keyed by "namespace/name". */
export interface RouteTable {
  readonly entries: ReadonlyMap<string, FeedEntry>;
  readonly services: ReadonlyMap<string, ServiceRoute>;
  readonly ingresses: ReadonlyMap<string, IngressRoute>;
  /** Tenants' namespaces, each with the user id of its host processes. */
  readonly tenants: ReadonlyMap<string, number>;
  /** The namespace of each tenant's pod, by its address on the pod network. */
  readonly tenantPods: ReadonlyMap<string, string>;
  readonly nodes: ReadonlyMap<string, NodeRoute>;
  /** Undefined in a cluster that has never had the pod network. */
  network(): NetworkRoute | undefined;
  /** Each "address:port" at which pods call api. */
  apiAddresses(): readonly string[];
  hasPolicies(namespace: string): boolean;
  /** By pod name. */
  endpointsOf(service: string): ReadonlyMap<string, Endpoint>;
  apply(entries: readonly FeedEntry[], whole: boolean): RouteChanges;
}

export function createRouteTable(): RouteTable {
  const entries = new Map<string, FeedEntry>();
  const services = new Map<string, ServiceRoute>();
  const ingresses = new Map<string, IngressRoute>();
  const tenants = new Map<string, number>();
  const tenantPods = new Map<string, string>();
  const nodes = new Map<string, NodeRoute>();
  const policies = new Map<string, Set<string>>();
  const endpoints = new Map<string, Map<string, Endpoint>>();
  let network: NetworkRoute | undefined;
  let apiAddresses: readonly string[] = [];

  function applyEndpoint(service: string, pod: string, entry: FeedEntry, changes: RouteChanges): void {
    const byPod = endpoints.get(service) ?? new Map<string, Endpoint>();
    const next = entry.deleted ? undefined : fromBinary(EndpointSchema, entry.value);
    if (next?.hostname || byPod.get(pod)?.hostname) changes.peers = true;
    if (next) byPod.set(pod, next);
    else byPod.delete(pod);
    if (byPod.size > 0) endpoints.set(service, byPod);
    else endpoints.delete(service);
    changes.serviceKeys.add(service);
  }

  function applyEntry(entry: FeedEntry, changes: RouteChanges): void {
    const [type, namespace = '', name = '', pod = ''] = entry.key.split('/');
    const key = `${namespace}/${name}`;
    if (type === 'endpoint') applyEndpoint(key, pod, entry, changes);
    else if (type === 'service') {
      changes.services = true;
      changes.serviceKeys.add(key);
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
    } else if (type === 'tenant-pod') {
      if (!entry.deleted) tenantPods.set(name, namespace);
      else if (tenantPods.get(name) === namespace) tenantPods.delete(name);
    } else if (type === 'policy') (entry.deleted ? removeFromGroup : addToGroup)(policies, namespace, name);
    else if (type === 'node') {
      changes.network = true;
      if (entry.deleted) nodes.delete(namespace);
      else nodes.set(namespace, fromBinary(NodeRouteSchema, entry.value));
    } else if (type === routeKeys.network) {
      changes.network = true;
      network = entry.deleted ? undefined : fromBinary(NetworkRouteSchema, entry.value);
    } else if (type === routeKeys.api) {
      changes.network = true;
      apiAddresses = entry.deleted ? [] : fromBinary(ApiRouteSchema, entry.value).addresses;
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
    tenantPods,
    nodes,
    network: () => network,
    apiAddresses: () => apiAddresses,
    hasPolicies: (namespace) => policies.has(namespace),
    endpointsOf,
    apply(changed, whole) {
      const types = { services: whole, ingresses: whole, peers: whole, network: whole };
      const changes = { whole, entries: changed, serviceKeys: new Set<string>(), ...types };
      if (whole) {
        const maps = [entries, services, ingresses, tenants, tenantPods, nodes, policies, endpoints];
        for (const map of maps) map.clear();
        network = undefined;
        apiAddresses = [];
      }
      for (const entry of changed) applyEntry(entry, changes);
      return changes;
    },
  };
}

// The names under cluster.local, as Kubernetes' specification of DNS-based service discovery has them.

import { isIPv4 } from 'node:net';
import type { Answer } from 'dns-packet';
import type { Endpoint, ServiceRoute } from '../../../../gen/berth/internal/v1/routes_pb.ts';
import type { ServicePort } from '../../../../gen/berth/v1/network_pb.ts';
import { TYPE } from './message.ts';
import { addressRecords, nameOfService, type Scope, soaRecord, TTL_SECONDS, type ZoneNode } from './records.ts';

const SCHEMA_VERSION = '1.1.0';

type EndpointsByLabel = ReadonlyMap<string, ReadonlySet<Endpoint>>;

const protocolOf = ({ protocol }: { protocol: string }): string => protocol || 'TCP';
const addressesOf = (endpoints: Iterable<Endpoint> = []): string[] => [...endpoints].map((each) => each.dnsAddress);
const nodeWithAddresses = (addresses: () => string[]): ZoneNode => ({
  records: { [TYPE.A]: (name) => addressRecords(name, addresses()) },
});

/** The port at an endpoint's `dnsAddress` that serves a port of its Service. */
function portAt({ targets, dnsAddress, podPorts }: Endpoint, port: ServicePort): number | undefined {
  const target = targets.find((each) => each.servicePort === port.port && protocolOf(each) === protocolOf(port));
  if (!target || target.address === dnsAddress) return target?.port;
  // The address is an alias, which leads the pod's declared ports and the Service's own to host ports.
  const declared = podPorts.find((each) => each.hostPort === target.port && protocolOf(each) === protocolOf(port));
  return declared?.containerPort || port.port;
}

function srvRecord(name: string, target: string, port: number): Answer {
  return { name, type: 'SRV', ttl: TTL_SECONDS, data: { priority: 0, weight: 100, port, target } };
}

function nodeWithPorts(
  service: ServiceRoute,
  ports: readonly ServicePort[],
  endpoints: () => EndpointsByLabel,
): ZoneNode {
  const serviceName = nameOfService(service);
  if (!service.headless) {
    const numbers = new Set(ports.map(({ port }) => port));
    return {
      records: { [TYPE.SRV]: (name) => [...numbers].map((port) => srvRecord(name, serviceName, port)) },
      addressesOf: () => [service.clusterIp].filter(isIPv4),
    };
  }
  // Programs find their peers by SRV under a Service that has no ports, too.
  const numbersAt = (endpoint: Endpoint): number[] =>
    ports.length > 0 ? ports.flatMap((port) => portAt(endpoint, port) ?? []) : [0];
  const srvRecords = (name: string): Answer[] =>
    [...endpoints()].flatMap(([label, group]) =>
      [...new Set([...group].flatMap(numbersAt))].map((port) => srvRecord(name, `${label}.${serviceName}`, port)),
    );
  return {
    records: { [TYPE.SRV]: srvRecords },
    addressesOf: (target) => addressesOf(endpoints().get(target.slice(0, target.indexOf('.')))),
  };
}

/** `below` has the labels before the Service's own name, the nearest first. */
function findUnderService(service: ServiceRoute, below: readonly string[], { index }: Scope): ZoneNode | undefined {
  const [first, second] = below;
  if (service.externalName) return first === undefined ? { cname: service.externalName } : undefined;
  const endpoints = (): EndpointsByLabel => index.endpointsByLabel(`${service.namespace}/${service.name}`);
  if (below.length > 2 || (service.headless && endpoints().size === 0)) return undefined;
  const ports = [...service.ports, ...service.otherPorts];

  if (first === undefined) {
    const { records } = nodeWithAddresses(() =>
      service.headless
        ? [...endpoints().values()].flatMap((group) => addressesOf(group))
        : [service.clusterIp].filter(isIPv4),
    );
    // The specification has no SRV records at this name, but CoreDNS does, and charts rely on them.
    const withPorts = nodeWithPorts(service, ports, endpoints);
    return { ...withPorts, records: { ...records, ...withPorts.records } };
  }
  if (first.startsWith('_')) {
    const named = ports.filter((port) => port.name !== '' && `_${protocolOf(port).toLowerCase()}` === first);
    if (second === undefined) return named.length > 0 ? {} : undefined;
    const port = named.find(({ name }) => `_${name}` === second);
    return port && nodeWithPorts(service, [port], endpoints);
  }
  const group = second === undefined ? endpoints().get(first) : undefined;
  return group && nodeWithAddresses(() => addressesOf(group));
}

function findService([namespace, name, ...below]: readonly string[], scope: Scope): ZoneNode | undefined {
  if (namespace === undefined) return {};
  if (!scope.sees(namespace)) return undefined;
  if (name === undefined) return scope.index.hasServices(namespace) ? {} : undefined;
  const service = scope.view.routes.services.get(`${namespace}/${name}`);
  return service && findUnderService(service, below, scope);
}

/** As in Kubernetes, the name spells its address, whether or not a pod has it. */
function findPod([namespace, name, ...below]: readonly string[], scope: Scope): ZoneNode | undefined {
  if (namespace === undefined) return {};
  if (!scope.sees(namespace)) return undefined;
  if (name === undefined) return {};
  const address = name.replaceAll('-', '.');
  return below.length === 0 && isIPv4(address) ? nodeWithAddresses(() => [address]) : undefined;
}

/** `path` has the labels below the zone, the nearest first. Undefined if there is no such name. */
export function findInClusterZone(path: readonly string[], scope: Scope): ZoneNode | undefined {
  const [first, ...rest] = path;
  // Such a label would be written back as two.
  if (path.some((label) => label.includes('.'))) return undefined;
  if (first === undefined) return { records: { [TYPE.SOA]: (name) => [soaRecord(name)] } };
  if (first === 'svc') return findService(rest, scope);
  if (first === 'pod') return findPod(rest, scope);
  if (first !== 'dns-version' || rest.length > 0) return undefined;
  return { records: { [TYPE.TXT]: (name) => [{ name, type: 'TXT', ttl: TTL_SECONDS, data: SCHEMA_VERSION }] } };
}

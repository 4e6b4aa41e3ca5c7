import type { Endpoint, ServiceRoute } from '../../../../../gen/berth/internal/v1/routes_pb.ts';
import { formatCidr, numberToAddress } from '../../../../../libs/basics/net/ipv4.ts';
import { ALIAS_RANGE } from '../../../../../libs/model/network/addresses.ts';
import type { Session } from '../../../../../libs/model/routes/affinity.ts';
import type { Aliases } from '../../../../../libs/model/routes/aliases.ts';
import type { Backends, TrafficSource } from '../../../../../libs/model/routes/backends.ts';
import type { PodAddress, RouteTable } from '../../../../../libs/model/routes/route-table.ts';
import { isTcp } from '../../../../../libs/model/routes/services.ts';

/** The upper half of 127.0.0.0/8. */
const LOOPBACK_RANGE = { first: 127 * 2 ** 24 + 2 ** 23, count: 2 ** 23 - 1 };

/** A Service, or one pod under a Service, as containers see it. */
interface HostEntry {
  readonly namespace: string;
  /** "db" or "db-0.db". */
  readonly name: string;
  readonly address: string;
}

/** One port of one host entry. */
interface PortForward {
  readonly namespace: string;
  readonly address: string;
  readonly port: number;
  /** The Service's router port, and not one of its own. */
  readonly isRouterPort?: boolean;
  /** The NAT rules redirect the port to this address, which tells the pod's one listener what was asked for. */
  readonly loopback: string;
  targets(source: TrafficSource): readonly PodAddress[];
  sessionOf?(client: string): Session | undefined;
}

type NamedPort = Omit<PortForward, 'namespace' | 'address' | 'loopback'>;

export interface ServiceDirectory {
  readonly hostEntries: readonly HostEntry[];
  /** By loopback address. */
  readonly forwards: ReadonlyMap<string, PortForward>;
}

export interface PodHostNames {
  readonly namespace: string;
  readonly hostname: string;
  readonly subdomain: string;
  /** On the engine's network. */
  readonly address: string;
}

function portsOfService(backends: Backends, key: string, { ports }: ServiceRoute): NamedPort[] {
  const leadingTo = (port: number): Omit<NamedPort, 'port'> => ({
    targets: (source) => backends.targetsOf(key, port, source),
    sessionOf: (client) => backends.sessionOf(key, port, client),
  });
  return [
    ...ports.map(({ port }) => ({ port, ...leadingTo(port) })),
    ...ports.map(({ port, routerPort }) => ({ port: routerPort, isRouterPort: true, ...leadingTo(port) })),
  ];
}

function portsOfPeer(backends: Backends, { namespace, ports }: ServiceRoute, endpoint: Endpoint): NamedPort[] {
  const declared = endpoint.podPorts.filter(isTcp).map(({ containerPort }) => containerPort);
  return [...declared, ...ports.map(({ port }) => port)].map((port) => ({
    port,
    targets: (source) => backends.peerTargetsOf(namespace, endpoint, port, source),
  }));
}

/** Returns the function that builds the directory. A forward keeps its loopback address, since pods' NAT rules lag. */
export function createDirectoryBuilder(aliases: Aliases, backends: Backends): (table: RouteTable) => ServiceDirectory {
  let known = { names: new Set<string>(), loopbacks: new Map<string, string>() };
  let issued = 0;
  return (table) => {
    const hostEntries: HostEntry[] = [];
    const forwards = new Map<string, PortForward>();
    const kept: typeof known = { names: new Set(), loopbacks: new Map() };

    function list(namespace: string, name: string, ports: readonly NamedPort[]): void {
      const address = aliases.of(`${name}.${namespace}`);
      kept.names.add(`${name}.${namespace}`);
      hostEntries.push({ namespace, name, address });
      for (const named of ports) {
        const key = `${address}:${named.port}`;
        if (named.port === 0 || kept.loopbacks.has(key)) continue;
        const loopback =
          known.loopbacks.get(key) ?? numberToAddress(LOOPBACK_RANGE.first + (issued++ % LOOPBACK_RANGE.count));
        kept.loopbacks.set(key, loopback);
        forwards.set(loopback, { ...named, namespace, address, loopback });
      }
    }

    for (const [key, service] of table.services) {
      const { namespace, name } = service;
      list(namespace, name, portsOfService(backends, key, service));
      for (const endpoint of table.endpointsOf(key).values()) {
        if (endpoint.hostname)
          list(namespace, `${endpoint.hostname}.${name}`, portsOfPeer(backends, service, endpoint));
      }
    }
    for (const name of known.names) if (!kept.names.has(name)) aliases.release(name);
    known = kept;
    return { hostEntries, forwards };
  };
}

/** The part that a tenant's pod sees. */
export function directoryOfNamespace({ hostEntries, forwards }: ServiceDirectory, namespace: string): ServiceDirectory {
  return {
    hostEntries: hostEntries.filter((entry) => entry.namespace === namespace),
    forwards: new Map([...forwards].filter(([, forward]) => forward.namespace === namespace)),
  };
}

/** The forms of a name that Kubernetes' search path would resolve, the whole one first. */
function spellingsOf(name: string, namespace: string, from: string): string[] {
  const qualified = `${name}.${namespace}`;
  return [`${qualified}.svc.cluster.local`, `${qualified}.svc`, qualified, ...(namespace === from ? [name] : [])];
}

/** A pod's /etc/hosts. Its own names give its own address, which it may want to listen on. */
export function hostsFile({ hostEntries }: ServiceDirectory, pod: PodHostNames): string {
  const { namespace, hostname, subdomain, address } = pod;
  const own = subdomain && `${hostname}.${subdomain}`;
  const others = hostEntries.filter((entry) => entry.namespace !== namespace || entry.name !== own);
  // A Service named like the pod keeps its name: that is what the pod's neighbours mean by it.
  const shadowed = hostEntries.some((entry) => entry.namespace === namespace && entry.name === hostname);
  const ownNames = [...(own ? spellingsOf(own, namespace, namespace) : []), ...(shadowed ? [] : [hostname])];
  return [
    '127.0.0.1 localhost',
    '::1 localhost ip6-localhost ip6-loopback',
    ...(ownNames.length > 0 ? [`${address} ${ownNames.join(' ')}`] : []),
    ...others.map((entry) => `${entry.address} ${spellingsOf(entry.name, entry.namespace, namespace).join(' ')}`),
    '',
  ].join('\n');
}

/**
 * For iptables-restore, inside a pod's network. A port that no Service has is refused rather than sent out. The router
 * ports of the pod's own namespace also answer on loopback, so that one URL serves containers and host processes.
 */
export function natRules({ forwards }: ServiceDirectory, listenerPort: number, namespace: string): string {
  const rule = (match: string, to: string): string => `-A OUTPUT -p tcp ${match} -j DNAT --to-destination ${to}`;
  const redirect = (address: string, { port, loopback }: PortForward): string =>
    rule(`-d ${address} --dport ${port}`, `${loopback}:${listenerPort}`);
  const all = [...forwards.values()];
  const ownRouterPorts = all.filter((forward) => forward.isRouterPort && forward.namespace === namespace);
  return [
    '*nat',
    ...all.map((forward) => redirect(forward.address, forward)),
    ...ownRouterPorts.map((forward) => redirect('127.0.0.1', forward)),
    rule(`-d ${formatCidr(ALIAS_RANGE)}`, '127.0.0.1:1'),
    'COMMIT',
    '',
  ].join('\n');
}

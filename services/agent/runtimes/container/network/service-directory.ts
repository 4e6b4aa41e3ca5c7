import { createHash } from 'node:crypto';
import type { Backends } from '../../../../../libs/model/routes/backends.ts';
import type { PodAddress, RouteTable } from '../../../../../libs/model/routes/route-table.ts';

/** It is reserved, so no real network is hidden by it. */
const VIRTUAL_RANGE = { cidr: '240.0.0.0/5', first: 240 * 2 ** 24, count: 2 ** 27 };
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
  readonly isRouterPort: boolean;
  /** The NAT rules redirect the port to this address, which tells the pod's one listener what was asked for. */
  readonly loopback: string;
  targets(): readonly PodAddress[];
}

type PortTargets = [port: number, targets: PortForward['targets'], isRouterPort?: boolean];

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

function formatAddress(address: number): string {
  return [24, 16, 8, 0].map((shift) => (address >>> shift) & 255).join('.');
}

/** The address that a name has inside this node's containers. */
export type VirtualIpOf = (name: string) => string;

/**
 * Programs cache what they have resolved, so a name's address must survive a restart of the agent. It is a hash of the
 * name. Only the second name in a collision depends on the order of the calls.
 */
export function createVirtualIps(): VirtualIpOf {
  const owners = new Map<number, string>();
  return (name) => {
    let offset = createHash('sha256').update(name).digest().readUInt32BE() % VIRTUAL_RANGE.count;
    while ((owners.get(offset) ?? name) !== name) offset = (offset + 1) % VIRTUAL_RANGE.count;
    owners.set(offset, name);
    return formatAddress(VIRTUAL_RANGE.first + offset);
  };
}

/** Returns the function that builds the directory. A forward keeps its loopback address, since pods' NAT rules lag. */
export function createDirectoryBuilder(
  addressOf: VirtualIpOf,
  backends: Backends,
): (table: RouteTable) => ServiceDirectory {
  let known = new Map<string, string>();
  let issued = 0;
  return (table) => {
    const hostEntries: HostEntry[] = [];
    const forwards = new Map<string, PortForward>();
    const kept = new Map<string, string>();

    function list(namespace: string, name: string, ports: PortTargets[]): void {
      const address = addressOf(`${name}.${namespace}`);
      hostEntries.push({ namespace, name, address });
      for (const [port, targets, isRouterPort = false] of ports) {
        const key = `${address}:${port}`;
        if (port === 0 || kept.has(key)) continue;
        const loopback = known.get(key) ?? formatAddress(LOOPBACK_RANGE.first + (issued++ % LOOPBACK_RANGE.count));
        kept.set(key, loopback);
        forwards.set(loopback, { namespace, address, port, isRouterPort, loopback, targets });
      }
    }

    for (const [key, { namespace, name, ports }] of table.services) {
      const targetsOf = (port: number) => () => backends.targetsOf(key, port, 'internal');
      list(namespace, name, [
        ...ports.map(({ port }): PortTargets => [port, targetsOf(port)]),
        ...ports.map(({ port, routerPort }): PortTargets => [routerPort, targetsOf(port), true]),
      ]);
      for (const { hostname, address, podPorts, hostPorts } of table.endpointsOf(key).values()) {
        if (hostname === '') continue;
        const pairs = [...podPorts.map((each) => [each.containerPort, each.hostPort]), ...Object.entries(hostPorts)];
        const toPod = (hostPort: number) => () => [{ host: address, port: hostPort }];
        const published = pairs.map(([port, hostPort]): PortTargets => [Number(port), toPod(Number(hostPort))]);
        list(namespace, `${hostname}.${name}`, published);
      }
    }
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
function aliasesOf(name: string, namespace: string, from: string): string[] {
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
  const ownNames = [...(own ? aliasesOf(own, namespace, namespace) : []), ...(shadowed ? [] : [hostname])];
  return [
    '127.0.0.1 localhost',
    '::1 localhost ip6-localhost ip6-loopback',
    ...(ownNames.length > 0 ? [`${address} ${ownNames.join(' ')}`] : []),
    ...others.map((entry) => `${entry.address} ${aliasesOf(entry.name, entry.namespace, namespace).join(' ')}`),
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
    rule(`-d ${VIRTUAL_RANGE.cidr}`, '127.0.0.1:1'),
    'COMMIT',
    '',
  ].join('\n');
}

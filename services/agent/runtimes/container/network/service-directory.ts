import type { PodAddress, RouteTable } from '../../../../../libs/model/routes/route-table.ts';
import { ADDRESS_RANGE, formatAddress, type VirtualIpOf } from './virtual-ips.ts';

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

/** Returns the function that builds the directory. A forward keeps its loopback address, since pods' NAT rules lag. */
export function createDirectoryBuilder(addressOf: VirtualIpOf): (table: RouteTable) => ServiceDirectory {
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
      const targetsOf = (port: number) => () => table.targetsOf(key, port);
      list(namespace, name, [
        ...ports.map(({ port }): PortTargets => [port, targetsOf(port)]),
        ...ports.map(({ port, routerPort }): PortTargets => [routerPort, targetsOf(port), true]),
      ]);
      for (const { hostname, address, podPorts, hostPorts } of table.endpointsOf(key).values()) {
        if (hostname === '') continue;
        const pairs = [...podPorts.map((each) => [each.containerPort, each.hostPort]), ...Object.entries(hostPorts)];
        list(
          namespace,
          `${hostname}.${name}`,
          pairs.map(([port, hostPort]) => [Number(port), () => [{ host: address, port: Number(hostPort) }]]),
        );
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
export function hostsFile(
  { hostEntries }: ServiceDirectory,
  { namespace, hostname, subdomain, address }: PodHostNames,
): string {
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
  return [
    '*nat',
    ...[...forwards.values()].map((forward) =>
      rule(`-d ${forward.address} --dport ${forward.port}`, `${forward.loopback}:${listenerPort}`),
    ),
    ...[...forwards.values()]
      .filter((forward) => forward.isRouterPort && forward.namespace === namespace)
      .map((forward) => rule(`-d 127.0.0.1 --dport ${forward.port}`, `${forward.loopback}:${listenerPort}`)),
    rule(`-d ${ADDRESS_RANGE}`, '127.0.0.1:1'),
    'COMMIT',
    '',
  ].join('\n');
}

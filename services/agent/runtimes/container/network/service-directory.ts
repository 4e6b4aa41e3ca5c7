import type { PodAddress, RouteTable } from '../../../../../libs/model/routes/route-table.ts';
import { ADDRESS_RANGE, type AddressBook, formatAddress } from './virtual-ips.ts';

const DOORS = { first: 127 * 2 ** 24 + 2 ** 23, count: 2 ** 23 - 1 };

/** A Service, or one pod under a Service, as containers see it. */
interface Listing {
  readonly namespace: string;
  /** "db" or "db-0.db". */
  readonly name: string;
  readonly address: string;
}

/** One port of one listing. */
interface Door {
  readonly namespace: string;
  readonly address: string;
  readonly port: number;
  /** The Service's router port, and not one of its own. */
  readonly isRouterPort: boolean;
  /** The loopback address it is turned into, from which the pod's one listener learns what was asked for. */
  readonly loopback: string;
  targets(): readonly PodAddress[];
}

type Opening = [port: number, targets: Door['targets'], isRouterPort?: boolean];

export interface Directory {
  readonly listings: readonly Listing[];
  /** By loopback address. */
  readonly doors: ReadonlyMap<string, Door>;
}

export interface Resident {
  readonly namespace: string;
  readonly hostname: string;
  readonly subdomain: string;
  /** On the engine's network. */
  readonly address: string;
}

/** Returns what builds the directory. A door keeps its loopback address from one to the next, as pods' rules lag. */
export function createDirectoryBuilder(addressOf: AddressBook): (table: RouteTable) => Directory {
  let known = new Map<string, string>();
  let issued = 0;
  return (table) => {
    const listings: Listing[] = [];
    const doors = new Map<string, Door>();
    const kept = new Map<string, string>();

    function list(namespace: string, name: string, ports: Opening[]): void {
      const address = addressOf(`${name}.${namespace}`);
      listings.push({ namespace, name, address });
      for (const [port, targets, isRouterPort = false] of ports) {
        const key = `${address}:${port}`;
        if (port === 0 || kept.has(key)) continue;
        const loopback = known.get(key) ?? formatAddress(DOORS.first + (issued++ % DOORS.count));
        kept.set(key, loopback);
        doors.set(loopback, { namespace, address, port, isRouterPort, loopback, targets });
      }
    }

    for (const [key, { namespace, name, ports }] of table.services) {
      const targetsOf = (port: number) => () => table.targetsOf(key, port);
      list(namespace, name, [
        ...ports.map(({ port }): Opening => [port, targetsOf(port)]),
        ...ports.map(({ port, routerPort }): Opening => [routerPort, targetsOf(port), true]),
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
    return { listings, doors };
  };
}

/** The part that a tenant's pod sees. */
export function within({ listings, doors }: Directory, namespace: string): Directory {
  return {
    listings: listings.filter((listing) => listing.namespace === namespace),
    doors: new Map([...doors].filter(([, door]) => door.namespace === namespace)),
  };
}

/** The forms of a name that Kubernetes' search path would resolve, the whole one first. */
function spellings(name: string, namespace: string, from: string): string[] {
  const qualified = `${name}.${namespace}`;
  return [`${qualified}.svc.cluster.local`, `${qualified}.svc`, qualified, ...(namespace === from ? [name] : [])];
}

/** A pod's /etc/hosts. Its own names give its own address, which it may want to listen on. */
export function hostsFile({ listings }: Directory, { namespace, hostname, subdomain, address }: Resident): string {
  const own = subdomain && `${hostname}.${subdomain}`;
  const others = listings.filter((listing) => listing.namespace !== namespace || listing.name !== own);
  // A Service named like the pod keeps its name: that is what the pod's neighbours mean by it.
  const shadowed = listings.some((listing) => listing.namespace === namespace && listing.name === hostname);
  const ownNames = [...(own ? spellings(own, namespace, namespace) : []), ...(shadowed ? [] : [hostname])];
  return [
    '127.0.0.1 localhost',
    '::1 localhost ip6-localhost ip6-loopback',
    ...(ownNames.length > 0 ? [`${address} ${ownNames.join(' ')}`] : []),
    ...others.map((listing) => `${listing.address} ${spellings(listing.name, listing.namespace, namespace).join(' ')}`),
    '',
  ].join('\n');
}

/**
 * For iptables-restore, inside a pod's network. A port that no Service has is refused rather than sent out. The router
 * ports of the pod's own namespace also answer on loopback, so that one URL serves containers and host processes.
 */
export function natRules({ doors }: Directory, listenerPort: number, namespace: string): string {
  const rule = (match: string, to: string): string => `-A OUTPUT -p tcp ${match} -j DNAT --to-destination ${to}`;
  return [
    '*nat',
    ...[...doors.values()].map((door) =>
      rule(`-d ${door.address} --dport ${door.port}`, `${door.loopback}:${listenerPort}`),
    ),
    ...[...doors.values()]
      .filter((door) => door.isRouterPort && door.namespace === namespace)
      .map((door) => rule(`-d 127.0.0.1 --dport ${door.port}`, `${door.loopback}:${listenerPort}`)),
    rule(`-d ${ADDRESS_RANGE}`, '127.0.0.1:1'),
    'COMMIT',
    '',
  ].join('\n');
}

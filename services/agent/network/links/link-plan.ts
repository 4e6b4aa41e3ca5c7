// Decides the commands that take the machine's own links from what the kernel has to what is wanted.

import { contains, formatCidr } from '../../../../libs/basics/net/ipv4.ts';
import { ALIAS_RANGE, gatewayOf } from '../../../../libs/model/network/addresses.ts';
import {
  type MachineView,
  NODE_LINK,
  VXLAN_LINK,
  VXLAN_PORT,
  VXLAN_SOURCE_PORTS,
  WIREGUARD_LINK,
} from '../machine-view.ts';
import {
  isPodLink,
  type KernelState,
  macOf,
  neighbourCommand,
  ROUTE_PROTOCOL,
  type Route,
  routeCommand,
} from './kernel-state.ts';
import { machinesOf, type Peer, vxlanPeersOf, wireguardPeersOf } from './peers.ts';

const VXLAN_ID = 7472;
const NODE_LINK_MAC = '02:b0:00:00:00:01';
/** Made from the machine's address, so that peers need not be told. */
const vxlanMacOf = (address: string): string => macOf('02:b1', address);

export interface WantedLinks extends Pick<MachineView, 'podRange' | 'serviceRange' | 'subnets' | 'gateway'> {
  /** The address at which peers reach the machine. */
  readonly address: string;
  readonly peers: readonly Peer[];
  readonly mtu: number;
}

interface OwnLink {
  readonly name: string;
  readonly isWanted: boolean;
  readonly type: string;
  readonly mac?: string;
  readonly local?: string;
}

function ownLinksOf({ address, peers }: WantedLinks, kernel: KernelState): OwnLink[] {
  // Behind one-to-one NAT the machine does not have the address that its peers know it by.
  const local = [...kernel.links.values()].some(({ addresses }) => addresses.includes(address)) ? address : undefined;
  const ports = `dstport ${VXLAN_PORT} srcport ${VXLAN_SOURCE_PORTS.first} ${VXLAN_SOURCE_PORTS.last}`;
  const vxlan = `vxlan id ${VXLAN_ID} ${ports}${local ? ` local ${local}` : ''} nolearning`;
  return [
    { name: NODE_LINK, isWanted: true, type: 'bridge', mac: NODE_LINK_MAC },
    { name: VXLAN_LINK, isWanted: vxlanPeersOf(peers).length > 0, type: vxlan, mac: vxlanMacOf(address), local },
    { name: WIREGUARD_LINK, isWanted: wireguardPeersOf(peers).length > 0, type: 'wireguard' },
  ];
}

/** For `ip`. It adds and deletes links, so the kernel's state must be read again before the rest is planned. */
export function planLinks(wanted: WantedLinks, kernel: KernelState): string[] {
  return ownLinksOf(wanted, kernel).flatMap(({ name, isWanted, type, mac, local }) => {
    const found = kernel.links.get(name);
    const remove = found ? [`link delete ${name}`] : [];
    if (!isWanted) return remove;
    const bringUp = `link set ${name} mtu ${wanted.mtu} up`;
    if (found && found.mac === mac && found.local === local)
      return found.isUp && found.mtu === wanted.mtu ? [] : bringUp;
    return [...remove, `link add ${name}${mac ? ` address ${mac}` : ''} type ${type}`, bringUp];
  });
}

function routesOf({ podRange, serviceRange, gateway: source, peers }: WantedLinks): Route[] {
  return [
    { destination: formatCidr(podRange) },
    ...[serviceRange, ALIAS_RANGE].map((range) => ({ destination: formatCidr(range), link: NODE_LINK, source })),
    ...peers.map(({ subnet, wireguardKey }) => ({
      destination: formatCidr(subnet),
      source,
      ...(wireguardKey ? { link: WIREGUARD_LINK } : { link: VXLAN_LINK, via: gatewayOf(subnet) }),
    })),
  ];
}

/** The routes to local pods whose source is no longer the machine's gateway, with the one that is. */
function podRoutesWithNewSource({ subnets, gateway: source }: WantedLinks, { routes }: KernelState): Route[] {
  const isLocal = ({ destination }: Route): boolean =>
    subnets.some(({ subnet }) => contains(subnet, destination.replace('/32', '')));
  return routes
    .filter(
      (route) => route.table === 'main' && isPodLink(route.link ?? '') && route.source !== source && isLocal(route),
    )
    .map((route) => ({ ...route, source }));
}

/** For `ip`: addresses, neighbours and routes. It neither adds nor deletes pods' own. */
export function planRoutes(wanted: WantedLinks, kernel: KernelState): string[] {
  const gateways = wanted.subnets.map(({ subnet }) => gatewayOf(subnet));
  const addresses = kernel.links.get(NODE_LINK)?.addresses ?? [];
  const neighbours = new Map(
    vxlanPeersOf(wanted.peers).map(({ subnet, address }) => [
      `${gatewayOf(subnet)} dev ${VXLAN_LINK}`,
      vxlanMacOf(address),
    ]),
  );
  // A peer's route is left out if its link could not be made, which has been reported.
  const routes = routesOf(wanted).filter(({ link }) => link === undefined || kernel.links.has(link));
  const destinations = new Set(routes.map(({ destination }) => destination));
  const found = kernel.routes.filter(({ isOwn, table, link }) => isOwn && table === 'main' && !isPodLink(link ?? ''));
  const applied = new Set(found.map(routeCommand));
  return [
    ...gateways.filter((each) => !addresses.includes(each)).map((each) => `address add ${each}/32 dev ${NODE_LINK}`),
    ...[...neighbours]
      .filter(([neighbour, mac]) => kernel.links.has(VXLAN_LINK) && kernel.neighbours.get(neighbour) !== mac)
      .map(([neighbour, mac]) => neighbourCommand(neighbour, mac)),
    ...routes.map(routeCommand).filter((command) => !applied.has(command)),
    ...podRoutesWithNewSource(wanted, kernel).map(routeCommand),
    ...found
      .filter(({ destination }) => !destinations.has(destination))
      .map(({ destination }) => `route delete ${destination} proto ${ROUTE_PROTOCOL}`),
    ...[...kernel.neighbours.keys()]
      .filter((neighbour) => neighbour.endsWith(` ${VXLAN_LINK}`) && !neighbours.has(neighbour))
      .map((neighbour) => `neigh delete ${neighbour}`),
    // Last, since the kernel drops the routes that have an address as their source along with it.
    ...addresses.filter((each) => !gateways.includes(each)).map((each) => `address delete ${each}/32 dev ${NODE_LINK}`),
  ];
}

/** For `bridge`: which machine has each MAC on the VXLAN link. `found` has the kernel's addresses, by MAC. */
export function planFdb(peers: readonly Peer[], found: ReadonlyMap<string, string>): string[] {
  const wanted = new Map(machinesOf(vxlanPeersOf(peers)).map((address) => [vxlanMacOf(address), address]));
  return [
    ...[...wanted]
      .filter(([mac, address]) => found.get(mac) !== address)
      .map(([mac, address]) => `fdb replace ${mac} dev ${VXLAN_LINK} dst ${address} self permanent`),
    ...[...found.keys()].filter((mac) => !wanted.has(mac)).map((mac) => `fdb delete ${mac} dev ${VXLAN_LINK} self`),
  ];
}

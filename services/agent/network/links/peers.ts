import { isIPv4 } from 'node:net';
import type { NodeRoute } from '../../../../gen/berth/internal/v1/routes_pb.ts';
import { type Cidr, contains, parseCidr, tryParseCidr } from '../../../../libs/basics/net/ipv4.ts';

const WIREGUARD_KEY = /^[A-Za-z0-9+/]{42}[AEIMQUYcgkosw048]=$/;
const NOT_UNICAST = ['0.0.0.0/8', '127.0.0.0/8', '224.0.0.0/3'].map(parseCidr);

/** A node on another machine. */
export interface Peer {
  readonly node: string;
  readonly address: string;
  readonly subnet: Cidr;
  /** Set if it is reached by WireGuard. Otherwise it is reached by VXLAN. */
  readonly wireguardKey: string | undefined;
  readonly mtu: number;
}

export interface PeerFilter {
  readonly podRange: Cidr;
  readonly serviceRange: Cidr;
  readonly ownAddresses: ReadonlySet<string>;
  readonly ownSubnets: readonly Cidr[];
  /** The machine's public key, if it can use WireGuard. */
  readonly ownKey: string | undefined;
}

/** Undefined unless the text names a subnet of the range that has room for a pod. */
export function subnetWithin(range: Cidr, text: string | undefined): Cidr | undefined {
  const subnet = tryParseCidr(text ?? '');
  if (subnet === undefined || subnet.size < 4) return undefined;
  return subnet.first >= range.first && subnet.first + subnet.size <= range.first + range.size ? subnet : undefined;
}

/** In order of name. Nodes report their own addresses and keys, so one whose report is unusable is left out. */
export function peersOf(nodes: ReadonlyMap<string, NodeRoute>, filter: PeerFilter): Peer[] {
  const { podRange, serviceRange, ownAddresses, ownSubnets, ownKey } = filter;
  const notMachines = [...NOT_UNICAST, podRange, serviceRange];
  const taken = new Set(ownSubnets.map(({ first }) => first));
  const peers: Peer[] = [];
  for (const [node, route] of [...nodes].sort(([a], [b]) => (a < b ? -1 : 1))) {
    const { address, wireguardKey, mtu } = route;
    const subnet = subnetWithin(podRange, route.subnet);
    if (subnet === undefined || taken.has(subnet.first) || !isIPv4(address)) continue;
    if (ownAddresses.has(address) || wireguardKey === ownKey) continue;
    if (notMachines.some((range) => contains(range, address))) continue;
    const usesWireguard = ownKey !== undefined && wireguardKey !== '';
    // A malformed key must not turn encryption off.
    if (usesWireguard && !WIREGUARD_KEY.test(wireguardKey)) continue;
    taken.add(subnet.first);
    peers.push({ node, address, subnet, wireguardKey: usesWireguard ? wireguardKey : undefined, mtu });
  }
  return peers;
}

export const vxlanPeersOf = (peers: readonly Peer[]): Peer[] => peers.filter((peer) => !peer.wireguardKey);
export const wireguardPeersOf = (peers: readonly Peer[]): Peer[] => peers.filter((peer) => peer.wireguardKey);
/** The address of each of the peers' machines. */
export const machinesOf = (peers: readonly Peer[]): string[] => [...new Set(peers.map(({ address }) => address))];

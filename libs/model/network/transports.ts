import type { Node } from '../../../gen/berth/v1/cluster_pb.ts';
import type { Network } from '../../../gen/berth/v1/pod_network_pb.ts';
import { contains, parseCidr } from '../../basics/net/ipv4.ts';
import { nodeHealth } from '../health/fleet-health.ts';
import { metaOf } from '../resources/metadata.ts';
import { canHaveNetwork, ipv4AddressOf, whyMachineLacksNetwork } from './node-network.ts';
import { type Ranges, subnetsOf } from './ranges.ts';
import { specialRangeOf } from './special-ranges.ts';

export const OPEN_OVERLAY_PORTS = 'open UDP ports 7471 (WireGuard) and 7472 (VXLAN) between the nodes';
export const GIVE_ROUTABLE_ADDRESS = 'give each node an IPv4 --node-address outside the pod and service ranges';

/** How other machines reach a machine's pods. Two machines use WireGuard only if both can. */
export interface Transport {
  readonly via: 'WireGuard' | 'VXLAN' | 'host ports';
  /** Why it is not WireGuard. */
  readonly why: string;
}

export function transportOf({ spec, status }: Node, network: Network | undefined): Transport {
  const onHostPorts = (why: string): Transport => ({ via: 'host ports', why });
  const lacking = whyMachineLacksNetwork(status);
  if (lacking) return onHostPorts(lacking);
  if (network?.spec === undefined) return onHostPorts('the cluster has no pod network');
  if (!subnetsOf(network.spec).has(spec?.podCidr ?? '')) return onHostPorts('it has not been given a subnet');
  if (status?.network?.wireguardKey) return { via: 'WireGuard', why: '' };
  return { via: 'VXLAN', why: status?.network?.wireguardLacking || 'it has no WireGuard key' };
}

/** Why the pod network's rules cannot lead to the node's own address, and so to the pods on its host ports. */
export function whyUnroutable({ status }: Node, ranges: Ranges): string | undefined {
  return whyNotNodeAddress(ipv4AddressOf(status), ranges);
}

/** `address` is an IPv4 address, or empty. */
export function whyNotNodeAddress(address: string, { podRange, serviceRange }: Ranges): string | undefined {
  if (address === '') return 'its address is not an IPv4 address';
  const special = specialRangeOf(address);
  // Loopback is the address of a machine that is the whole cluster.
  if (special && special !== 'loopback') return `its address, ${address}, is ${special}`;
  const range = [podRange, serviceRange].find((each) => contains(parseCidr(each), address));
  return range && `its address, ${address}, is in the pod network's range ${range}`;
}

/** A sentence for each machine that pods on the pod network could not reach. Empty if no machine can have such pods. */
export function unroutableMachines(machines: readonly Node[], { spec }: Network): string[] {
  if (spec === undefined || !machines.some(canHaveNetwork)) return [];
  return machines.flatMap((node) => {
    const why = whyUnroutable(node, spec);
    return why ? `the pod network cannot reach ${metaOf(node).name} or its pods: ${why}` : [];
  });
}

export const isNodeReady = (node: Node): boolean => nodeHealth(node).state === 'healthy';

/** The ready nodes that are on the pod network, of some machines. */
export function readyMembersOf(machines: readonly Node[], network: Network | undefined): Node[] {
  return machines.filter((node) => isNodeReady(node) && transportOf(node, network).via !== 'host ports');
}

/** "a cannot reach b", for each such pair among `members`. A peer that is down is no fault of the network. */
export function unreachablePairs(members: readonly Node[]): string[] {
  const names = new Set(members.map((node) => metaOf(node).name));
  return members.flatMap((node) =>
    (node.status?.network?.unreachable ?? [])
      .filter((peer) => names.has(peer))
      .map((peer) => `${metaOf(node).name} cannot reach ${peer}`),
  );
}

/** "a: what is wrong there". */
export function problemsOf(nodes: readonly Node[]): string[] {
  return nodes.flatMap((node) => (node.status?.network?.problems ?? []).map((text) => `${metaOf(node).name}: ${text}`));
}

// What a node says of its part in the pod network.

import { isIPv4 } from 'node:net';
import type { Node, NodeStatus } from '../../../gen/berth/v1/cluster_pb.ts';
import type { NodeNetwork } from '../../../gen/berth/v1/pod_network_pb.ts';
import { tryParseCidr } from '../../basics/net/ipv4.ts';
import { printable } from '../../basics/text/wording.ts';
import { metaOf } from '../resources/metadata.ts';
import { isSimulated } from '../resources/simulated.ts';

const SENTENCE_MAX_LENGTH = 512;
const PROBLEMS_MAX = 8;
const UNREACHABLE_MAX = 64;
const ROUTER_PORTS_MAX = 8;
const OTHER_ADDRESSES_MAX = 16;
const MTU = { min: 576, max: 65_536 };
const WIREGUARD_KEY = /^[A-Za-z0-9+/]{42}[AEIMQUYcgkosw048]=$/;
const NODE_NAME = /^[-a-z0-9.]{1,253}$/;

const sentence = (text: string): string => printable(text.slice(0, SENTENCE_MAX_LENGTH));

/** A node is not trusted, and what it reports here reaches every other node's links and rules. */
export function sanitiseNodeNetwork(reported: NodeNetwork): NodeNetwork {
  const { subnet, wireguardKey, mtu, routerPorts } = reported;
  return {
    $typeName: reported.$typeName,
    lacking: sentence(reported.lacking),
    subnet: tryParseCidr(subnet) ? subnet : '',
    wireguardKey: WIREGUARD_KEY.test(wireguardKey) ? wireguardKey : '',
    wireguardLacking: sentence(reported.wireguardLacking),
    mtu: mtu >= MTU.min && mtu <= MTU.max ? mtu : 0,
    routerPorts: [...new Set(routerPorts.slice(0, ROUTER_PORTS_MAX))].filter((port) => port > 0 && port <= 65_535),
    otherAddresses: reported.otherAddresses.slice(0, OTHER_ADDRESSES_MAX).filter((address) => isIPv4(address)),
    checkedGeneration: reported.checkedGeneration,
    unreachable: reported.unreachable.slice(0, UNREACHABLE_MAX).filter((name) => NODE_NAME.test(name)),
    problems: reported.problems.slice(0, PROBLEMS_MAX).map(sentence),
  };
}

/** A node that is not simulated, and whose agent has reported at least once. */
export function isMachine(node: Node): boolean {
  return node.status?.nodeInfo !== undefined && !isSimulated(metaOf(node).labels);
}

/** Empty if the node is known by a name or an IPv6 address alone. */
export function ipv4AddressOf(status: NodeStatus | undefined): string {
  const address = status?.addresses[0]?.address ?? '';
  return isIPv4(address) ? address : '';
}

/** Undefined if it can have the pod network. */
export function whyMachineLacksNetwork(status: NodeStatus | undefined): string | undefined {
  if (status?.network === undefined) return 'its agent is older than 0.2';
  return status.network.lacking || (ipv4AddressOf(status) ? undefined : 'its address is not an IPv4 address');
}

export function canHaveNetwork(node: Node): boolean {
  return isMachine(node) && whyMachineLacksNetwork(node.status) === undefined;
}

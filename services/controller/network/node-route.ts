import { create } from '@bufbuild/protobuf';
import { type NodeRoute, NodeRouteSchema } from '../../../gen/berth/internal/v1/routes_pb.ts';
import type { Node } from '../../../gen/berth/v1/cluster_pb.ts';
import { contains, parseCidr } from '../../../libs/basics/net/ipv4.ts';
import { canHaveNetwork, ipv4AddressOf } from '../../../libs/model/network/node-network.ts';
import { type Ranges, subnetsOf } from '../../../libs/model/network/ranges.ts';
import { assignedSubnet, rightfulHolder } from './subnet-plan.ts';

/** Unspecified, link-local, and multicast or reserved. */
const NOT_A_MACHINE = ['0.0.0.0/8', '169.254.0.0/16', '224.0.0.0/3'].map(parseCidr);

/**
 * What other machines are told of this one. `holders` are the nodes that have its subnet in their spec. Rules trust nodes'
 * addresses, so there is no entry for a node that gives a pod's or a Service's address as its own.
 */
export function nodeRouteOf(node: Node, ranges: Ranges, holders: readonly Node[]): NodeRoute | undefined {
  const address = ipv4AddressOf(node.status);
  const refused = [...NOT_A_MACHINE, parseCidr(ranges.podRange), parseCidr(ranges.serviceRange)];
  if (address === '' || refused.some((range) => contains(range, address))) return undefined;
  const { wireguardKey, mtu, routerPorts } = node.status?.network ?? {};
  const subnet = assignedSubnet(node);
  const isMember = canHaveNetwork(node) && subnetsOf(ranges).has(subnet) && rightfulHolder(holders) === node;
  return create(NodeRouteSchema, { address, routerPorts, ...(isMember && { subnet, wireguardKey, mtu }) });
}

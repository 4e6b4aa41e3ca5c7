import { create } from '@bufbuild/protobuf';
import { type NodeRoute, NodeRouteSchema } from '../../../gen/berth/internal/v1/routes_pb.ts';
import type { Node } from '../../../gen/berth/v1/cluster_pb.ts';
import { canHaveNetwork, ipv4AddressOf } from '../../../libs/model/network/node-network.ts';
import { type Ranges, subnetsOf } from '../../../libs/model/network/ranges.ts';
import { whyNotNodeAddress, whyUnroutable } from '../../../libs/model/network/transports.ts';
import { assignedSubnet, rightfulHolder } from './subnet-plan.ts';

/**
 * What other machines are told of this one. `holders` are the nodes that have its subnet in their spec. Rules trust nodes'
 * addresses, so there is no entry for a node that gives a pod's or a Service's address as its own.
 */
export function nodeRouteOf(node: Node, ranges: Ranges, holders: readonly Node[]): NodeRoute | undefined {
  if (whyUnroutable(node, ranges)) return undefined;
  const address = ipv4AddressOf(node.status);
  const otherAddresses = node.status?.network?.otherAddresses.filter((each) => !whyNotNodeAddress(each, ranges));
  const { wireguardKey, mtu, routerPorts } = node.status?.network ?? {};
  const subnet = assignedSubnet(node);
  const isMember = canHaveNetwork(node) && subnetsOf(ranges).has(subnet) && rightfulHolder(holders) === node;
  return create(NodeRouteSchema, {
    address,
    otherAddresses,
    routerPorts,
    ...(isMember && { subnet, wireguardKey, mtu }),
  });
}

import type { Node, NodeStatus } from '../../../gen/berth/v1/cluster_pb.ts';
import { ipv4AddressOf } from '../../../libs/model/network/node-network.ts';
import { defineIndex, type Indexable } from '../../../libs/transport/feed/indexes.ts';

export const wireguardKeyOf = (status: NodeStatus | undefined): string => status?.network?.wireguardKey ?? '';

const namesByKey = defineIndex(({ status }: Node) => (wireguardKeyOf(status) ? [wireguardKeyOf(status)] : []));

/**
 * A WireGuard key has one endpoint, so a machine that offered another's key would draw that machine's traffic to itself.
 * The key stays with whoever had it stored first. Returns `offered` itself unless the node must go without.
 */
export function withoutCopiedKey(offered: NodeStatus, node: Node, nodes: Indexable<Node>): NodeStatus {
  const key = wireguardKeyOf(offered);
  if (offered.network === undefined || key === '' || key === wireguardKeyOf(node.status)) return offered;
  const isElsewhere = (name: string): boolean =>
    ipv4AddressOf(nodes.items.get(name)?.status) !== ipv4AddressOf(offered);
  const owner = namesByKey(nodes, key).find(isElsewhere);
  if (owner === undefined) return offered;
  const lacking = `it has the WireGuard key of ${owner}, which is another machine; delete that node if it is gone`;
  return { ...offered, network: { ...offered.network, lacking, wireguardKey: '' } };
}

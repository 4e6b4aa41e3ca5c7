import type { Node } from '../../../gen/berth/v1/cluster_pb.ts';
import { canHaveNetwork } from '../../../libs/model/network/node-network.ts';
import type { Subnets } from '../../../libs/model/network/ranges.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';

export interface SubnetState {
  /** Undefined in a cluster without a Network. */
  readonly subnets: Subnets | undefined;
  /** The position at which the search for a free subnet starts. */
  readonly cursor: number;
  /** The nodes whose spec has this subnet. */
  assignedTo(subnet: string): readonly Node[];
  /** Whether some node says that it has this subnet set up. */
  isReported(subnet: string): boolean;
}

export interface SubnetPlan {
  /** Each node whose subnet changes. An empty subnet takes the old one away. */
  readonly changes: Map<Node, string>;
  readonly cursor: number;
  /** The nodes for which no subnet is left. */
  readonly unserved: Node[];
}

export const assignedSubnet = (node: Node): string => node.spec?.podCidr ?? '';
export const reportedSubnet = (node: Node): string => node.status?.network?.subnet ?? '';

/** Of the nodes that have one subnet, the one that keeps it: the oldest of those that have set it up, or else of all. */
export function rightfulHolder(nodes: readonly Node[]): Node | undefined {
  const using = nodes.filter((node) => reportedSubnet(node) === assignedSubnet(node));
  const rank = (node: Node): string => `${metaOf(node).creationTimestamp} ${metaOf(node).name}`;
  return (using.length > 0 ? using : nodes).toSorted((a, b) => (rank(a) < rank(b) ? -1 : 1))[0];
}

/**
 * The search goes round the range, so a subnet that was freed is the last to be given out again. By then no peer has a
 * route, a connection or a policy's entry for its earlier pods.
 */
export function planSubnets(nodes: readonly Node[], state: SubnetState): SubnetPlan {
  const { subnets, assignedTo, isReported } = state;
  const isValid = (node: Node): boolean =>
    subnets?.has(assignedSubnet(node)) === true && rightfulHolder(assignedTo(assignedSubnet(node))) === node;
  const without = nodes.filter((node) => !isValid(node));
  const changes = new Map(without.filter(assignedSubnet).map((node) => [node, '']));
  if (subnets === undefined) return { changes, cursor: state.cursor, unserved: [] };

  const given = new Set<string>();
  const isFree = (subnet: string): boolean => !given.has(subnet) && assignedTo(subnet).length === 0;
  const unserved: Node[] = [];
  let cursor = state.cursor;
  let searched = 0;

  function nextFree({ count, at }: Subnets): string | undefined {
    while (searched < count) {
      const position = (state.cursor + searched++) % count;
      const subnet = at(position);
      if (!isFree(subnet) || isReported(subnet)) continue;
      cursor = (position + 1) % count;
      return subnet;
    }
    return undefined;
  }

  for (const node of without.filter(canHaveNetwork)) {
    // After a restore or a rejoin, the node's pods still have addresses from the subnet that it reports.
    const held = reportedSubnet(node);
    const subnet = subnets.has(held) && isFree(held) ? held : nextFree(subnets);
    if (subnet === undefined) unserved.push(node);
    else {
      given.add(subnet);
      changes.set(node, subnet);
    }
  }
  return { changes, cursor, unserved };
}

import type { NodeRoute } from '../../../gen/berth/internal/v1/routes_pb.ts';
import { type Cidr, formatCidr } from '../../../libs/basics/net/ipv4.ts';
import type { Allocations } from './allocations.ts';
import { subnetWithin } from './links/peers.ts';

export interface SubnetInputs {
  readonly podRange: Cidr;
  /** The cluster's nodes. */
  readonly routes: ReadonlyMap<string, NodeRoute>;
  /** The nodes that have started in this process. */
  readonly running: readonly string[];
  readonly allocations: Pick<Allocations, 'nodes' | 'podsOf'>;
}

/**
 * The subnet that each of the machine's nodes should have. A saved node that is not running keeps its own while the
 * cluster lists it: it may be about to start, and its pods run either way.
 */
export function planSubnets({ podRange, routes, running, allocations }: SubnetInputs): Map<string, string> {
  function subnetOf(node: string): string | undefined {
    const given = subnetWithin(podRange, routes.get(node)?.subnet);
    const saved = allocations.nodes.get(node)?.subnet;
    const isRunning = running.includes(node);
    if (given) return isRunning || formatCidr(given) === saved ? formatCidr(given) : undefined;
    if (!isRunning && !routes.has(node)) return undefined;
    // Pods go on with a subnet that the cluster has taken back, until it is another node's.
    const isNeeded = allocations.podsOf(node).length > 0 && subnetWithin(podRange, saved) !== undefined;
    return isNeeded && ![...routes.values()].some(({ subnet }) => subnet === saved) ? saved : undefined;
  }
  const names = new Set([...allocations.nodes.keys(), ...running]);
  return new Map([...names].flatMap((node) => [subnetOf(node) ?? []].flat().map((subnet) => [node, subnet])));
}

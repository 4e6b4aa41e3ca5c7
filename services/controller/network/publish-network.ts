import { NetworkRouteSchema, NodeRouteSchema } from '../../../gen/berth/internal/v1/routes_pb.ts';
import type { Node } from '../../../gen/berth/v1/cluster_pb.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { NETWORK_NAME } from '../../../libs/model/network/addresses.ts';
import { holdsPodAddress, serviceNeedsNetwork } from '../../../libs/model/network/needs.ts';
import { canHaveNetwork, isMachine } from '../../../libs/model/network/node-network.ts';
import { subnetsOf } from '../../../libs/model/network/ranges.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { hasSameSpec, metaOf } from '../../../libs/model/resources/metadata.ts';
import { routeKeys } from '../../../libs/model/routes/route-table.ts';
import type { Indexable } from '../../../libs/transport/feed/indexes.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { ControllerContext } from '../context.ts';
import type { Publisher } from '../routes/publisher.ts';
import { namesByAssignedSubnet } from './node-indexes.ts';
import { nodeRouteOf } from './node-route.ts';
import { publishApi } from './publish-api.ts';
import { assignedSubnet } from './subnet-plan.ts';

/**
 * Keeps the network's, the nodes' and api's entries in the routes feed. The first are written before it returns.
 * `onPublishesPorts` is given that field of each network entry.
 */
export function publishNetwork(
  term: Term,
  context: ControllerContext,
  write: Publisher['write'],
  onPublishesPorts: (publishes: boolean) => void,
): void {
  const networks = context.informer(kinds.Network);
  const nodes = context.informer(kinds.Node);

  /** Follows how many of the items pass the test. */
  function count<Item>({ items, onChange }: Indexable<Item>, test: (item: Item) => boolean): { value: number } {
    const weight = (item: Item | undefined): number => Number(item !== undefined && test(item));
    const counter = { value: 0 };
    for (const item of items.values()) counter.value += weight(item);
    onChange((_key, next, previous) => {
      const change = weight(next) - weight(previous);
      if (change === 0) return;
      counter.value += change;
      writeNetwork();
    }, term.signal);
    return counter;
  }

  const pods = count({ items: context.pods.pods, onChange: context.pods.onChange }, (pod) =>
    holdsPodAddress(pod.status),
  );
  const services = count(context.informer(kinds.Service), serviceNeedsNetwork);
  const lacking = count(nodes, (node) => isMachine(node) && !canHaveNetwork(node));
  // A node that is about to get its subnet does not count as lacking, or each join would publish every pod's ports.
  const needingSubnets = count(nodes, (node) => canHaveNetwork(node) || assignedSubnet(node) !== '');

  function writeNetwork(): void {
    const network = networks.items.get(NETWORK_NAME);
    if (network?.spec === undefined) {
      write(routeKeys.network, undefined);
      return;
    }
    const { mode, podRange, serviceRange, subnetPrefixLength } = network.spec;
    const outsideRouters = (network.status?.outsideRouters ?? []).map(({ address }) => address);
    const isExhausted = needingSubnets.value > subnetsOf(network.spec).count;
    const route = {
      mode,
      generation: metaOf(network).generation,
      podRange,
      serviceRange,
      subnetPrefixLength,
      inUse: pods.value + services.value > 0,
      publishesPorts: lacking.value > 0 || isExhausted || outsideRouters.length > 0,
      outsideRouters,
    };
    write(routeKeys.network, toBinary(NetworkRouteSchema, route));
    onPublishesPorts(route.publishesPorts);
  }

  function writeNode(name: string): void {
    const [node, ranges] = [nodes.items.get(name), networks.items.get(NETWORK_NAME)?.spec];
    const route = node && ranges && isMachine(node) ? nodeRouteOf(node, ranges, holdersOf(node)) : undefined;
    write(routeKeys.node(name), route && toBinary(NodeRouteSchema, route));
  }

  function holdersOf(node: Node): Node[] {
    return namesByAssignedSubnet(nodes, assignedSubnet(node)).flatMap((name) => nodes.items.get(name) ?? []);
  }

  // An index follows the informer from its first use, and must have seen a change before the listener below does.
  namesByAssignedSubnet(nodes, '');
  nodes.onChange((name, next, previous) => {
    writeNode(name);
    for (const rival of [next, previous].flatMap((node) => (node ? holdersOf(node) : []))) {
      if (rival !== next) writeNode(metaOf(rival).name);
    }
  }, term.signal);
  networks.onChange((_name, next, previous) => {
    writeNetwork();
    if (!hasSameSpec(next, previous)) for (const name of nodes.items.keys()) writeNode(name);
  }, term.signal);

  writeNetwork();
  for (const name of nodes.items.keys()) writeNode(name);
  publishApi(term, context, write);
}

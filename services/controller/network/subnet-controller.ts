import { create } from '@bufbuild/protobuf';
import { type Node, NodeSpecSchema } from '../../../gen/berth/v1/cluster_pb.ts';
import { type Network, NetworkStatusSchema } from '../../../gen/berth/v1/pod_network_pb.ts';
import { NETWORK_NAME, POD_NETWORK } from '../../../libs/model/network/addresses.ts';
import { canHaveNetwork } from '../../../libs/model/network/node-network.ts';
import { subnetsOf } from '../../../libs/model/network/ranges.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { hasSameSpec, metaOf, withNextGeneration } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import type { ControllerContext } from '../context.ts';
import { startBatchWriter } from '../reconcile/batch-writer.ts';
import { namesByAssignedSubnet, namesByReportedSubnet } from './node-indexes.ts';
import { assignedSubnet, planSubnets, reportedSubnet } from './subnet-plan.ts';

function putSubnet(node: Node, podCidr: string): Transaction {
  return [putObject(withNextGeneration({ ...node, spec: { ...(node.spec ?? create(NodeSpecSchema)), podCidr } }))];
}

function putStatus(network: Network, nextSubnet: number, changed: readonly Node[]): Transaction {
  const status = network.status ?? create(NetworkStatusSchema);
  const offered =
    status.offered || changed.some((node) => canHaveNetwork(node) && node.status?.runtimes.includes(POD_NETWORK));
  if (offered === status.offered && nextSubnet === status.nextSubnet) return [];
  const next: Network = { ...network, status: { ...status, offered, nextSubnet } };
  return [putObject(next)];
}

/** Gives a subnet to each node that can have the pod network, and records in the Network that one has offered it. */
export function startSubnetController(term: Term, context: ControllerContext): void {
  const nodes = context.informer(kinds.Node);
  const networks = context.informer(kinds.Network);
  const named = (names: readonly string[]): Node[] => names.flatMap((name) => nodes.items.get(name) ?? []);
  /** The nodes that wait for a subnet to be freed. */
  const waiting = new Set<string>();

  function decide(names: string[]): Transaction[] {
    const network = networks.items.get(NETWORK_NAME);
    const changed = named(names);
    const { changes, cursor, unserved } = planSubnets(changed, {
      subnets: network?.spec && subnetsOf(network.spec),
      cursor: network?.status?.nextSubnet ?? 0,
      assignedTo: (subnet) => named(namesByAssignedSubnet(nodes, subnet)),
      isReported: (subnet) => namesByReportedSubnet(nodes, subnet).length > 0,
    });
    const message = `the pod range ${network?.spec?.podRange} has no subnet left, so its pods get host ports`;
    for (const node of unserved) {
      if (!waiting.has(metaOf(node).name)) context.record(node, { type: 'Warning', reason: 'NoSubnet', message });
    }
    for (const name of names) waiting.delete(name);
    for (const node of unserved) waiting.add(metaOf(node).name);
    const assignments = [...changes].map(([node, subnet]) => putSubnet(node, subnet));
    return network ? [...assignments, putStatus(network, cursor, changed)] : assignments;
  }

  const markDirty = startBatchWriter(term, context.commit, { name: 'subnets', decide });
  const markAll = (): void => nodes.items.forEach((_node, name) => void markDirty(name));
  markAll();
  networks.onChange((_name, next, previous) => hasSameSpec(next, previous) || markAll(), term.signal);
  nodes.onChange((name, next, previous) => {
    markDirty(name);
    const gaveUp = (subnetOf: typeof assignedSubnet): boolean =>
      previous !== undefined && subnetOf(previous) !== '' && subnetOf(previous) !== (next && subnetOf(next));
    if (gaveUp(assignedSubnet) || gaveUp(reportedSubnet)) waiting.forEach(markDirty);
  }, term.signal);
}

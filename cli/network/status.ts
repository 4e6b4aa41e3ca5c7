import type { Namespace, Node } from '../../gen/berth/v1/cluster_pb.ts';
import type { Network } from '../../gen/berth/v1/pod_network_pb.ts';
import type { Pod } from '../../gen/berth/v1/pod_pb.ts';
import { escapeUnsafe } from '../../libs/basics/text/wording.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { NETWORK_NAME } from '../../libs/model/network/addresses.ts';
import { isAddonPod, joinsPodNetwork } from '../../libs/model/network/joins.ts';
import { isMachine } from '../../libs/model/network/node-network.ts';
import { isNodeReady, OPEN_OVERLAY_PORTS, transportOf } from '../../libs/model/network/transports.ts';
import { isFinal } from '../../libs/model/pods/pod-record.ts';
import { NONE } from '../../libs/model/resources/cells.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { metaOf } from '../../libs/model/resources/metadata.ts';
import { ownerOf } from '../../libs/model/tenants/namespaces.ts';
import { someOf } from '../../libs/transport/service/doctor-findings.ts';
import { formatTable } from '../output/table.ts';

function describeNode(node: Node, network: Network | undefined) {
  const { mtu = 0, unreachable = [], problems = [] } = node.status?.network ?? {};
  const subnet = node.spec?.podCidr ?? '';
  return {
    name: metaOf(node).name,
    ready: isNodeReady(node),
    subnet,
    ...transportOf(node, network),
    mtu,
    unreachable,
    problems,
  };
}

/** Counts the pods that have started on machines. Those on host ports would join the pod network if they were replaced. */
function countPods(pods: readonly Pod[], machines: readonly Node[], namespaces: readonly Namespace[]) {
  const nodes = new Set(machines.map((node) => metaOf(node).name));
  const tenants = new Set(namespaces.filter(ownerOf).map((namespace) => metaOf(namespace).name));
  const counts = { onPodNetwork: 0, onHostPorts: 0, onMachineNetwork: 0 };
  for (const pod of pods) {
    const { spec, status } = pod;
    if (spec === undefined || !nodes.has(spec.nodeName) || !status?.podIp || isFinal(status)) continue;
    const { namespace, labels } = metaOf(pod);
    const joins = joinsPodNetwork(spec, { isTenant: tenants.has(namespace), isAddon: isAddonPod(labels) });
    counts[status.onPodNetwork ? 'onPodNetwork' : joins ? 'onHostPorts' : 'onMachineNetwork']++;
  }
  return counts;
}

async function readStatus(client: BerthClient) {
  const [network, nodes, pods, namespaces] = await Promise.all([
    client.get(kinds.Network, NETWORK_NAME),
    client.list(kinds.Node),
    client.list(kinds.Pod),
    client.list(kinds.Namespace),
  ]);
  const machines = nodes.filter(isMachine);
  const { mode = 'None', podRange = '', serviceRange = '', subnetPrefixLength = 0 } = network?.spec ?? {};
  return {
    mode,
    podRange,
    serviceRange,
    subnetPrefixLength,
    pods: countPods(pods, machines, namespaces),
    nodes: machines.map((node) => describeNode(node, network)),
  };
}

type Status = Awaited<ReturnType<typeof readStatus>>;

function formatSummary({ mode, podRange, serviceRange, subnetPrefixLength, pods }: Status): string {
  const ranges = [
    ['Pod range:', `${podRange}, a /${subnetPrefixLength} for each node`],
    ['Service range:', serviceRange],
  ];
  return formatTable(undefined, [
    ['Mode:', mode === 'Enabled' ? mode : `${mode}; new pods get host ports until "berth network enable"`],
    ...(podRange ? ranges : []),
    [
      'Pods:',
      `${pods.onPodNetwork} on the pod network, ${pods.onHostPorts} still on host ports, ` +
        `${pods.onMachineNetwork} that stay on their machines' networks`,
    ],
  ]);
}

function formatNodes({ nodes }: Status): string {
  const rows = nodes.map(({ name, ready, subnet, via, mtu, why }) => [
    name,
    ready ? 'Ready' : 'NotReady',
    subnet || NONE,
    via === 'VXLAN' ? 'VXLAN (not encrypted)' : via,
    mtu || NONE,
    why,
  ]);
  return formatTable(['NODE', 'STATUS', 'SUBNET', 'VIA', 'LINK-MTU', 'WHY'], rows);
}

function formatFaults({ nodes }: Status): string {
  const rows = nodes.flatMap(({ name, unreachable, problems }) => [
    ...(unreachable.length > 0 ? [[`${name}:`, `cannot reach ${someOf(unreachable)}; ${OPEN_OVERLAY_PORTS}`]] : []),
    ...problems.map((problem) => [`${name}:`, problem]),
  ]);
  return formatTable(undefined, rows);
}

export async function showStatus(client: BerthClient, { output }: { output?: string }): Promise<void> {
  const status = await readStatus(client);
  if (output === 'json') return console.log(escapeUnsafe(JSON.stringify(status, undefined, 2)));
  process.stdout.write([formatSummary(status), formatNodes(status), formatFaults(status)].filter(Boolean).join('\n'));
}

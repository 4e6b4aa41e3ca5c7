// The addresses and ports in a node's reports reach every other node's router, rules and policies.

import type { StatusReport } from '../../../gen/berth/internal/v1/node_pb.ts';
import type { ContainerPort } from '../../../gen/berth/v1/container_pb.ts';
import type { PodStatus } from '../../../gen/berth/v1/pod_pb.ts';
import { addressToNumber, cidrAround, contains, formatCidr, parseCidr } from '../../../libs/basics/net/ipv4.ts';
import { NETWORK_NAME } from '../../../libs/model/network/addresses.ts';
import { isPodAddressIn } from '../../../libs/model/network/ranges.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import type { PodSourceContext } from '../context.ts';

/** An IP address or a host's name. */
const ADDRESS = /^[\w.:%-]{0,253}$/;

const isPort = (port: number): boolean => port >= 0 && port <= 65_535;
const isDialable = ({ hostPort, podPort, hostIp }: ContainerPort): boolean =>
  isPort(hostPort) && isPort(podPort) && ADDRESS.test(hostIp);

/** A node that could report any address could pass another node's pod off as its own, in policies and in Services. */
function isOutside(subnet: string, status: PodStatus | undefined): boolean {
  return status?.onPodNetwork === true && status.podIp !== '' && !isPodAddressIn(subnet, status.podIp);
}

/** Removes invalid addresses and ports from the status, in place. `subnet` is that of the node which reports it. */
export function keepDialable(status: PodStatus, subnet: string): void {
  if (isOutside(subnet, status) || !ADDRESS.test(status.podIp)) status.podIp = '';
  if (!ADDRESS.test(status.hostIp)) status.hostIp = '';
  status.onPodNetwork &&= status.podIp !== '';
  for (const container of [...status.containerStatuses, ...status.initContainerStatuses]) {
    container.ports = container.ports.filter(isDialable);
    if (!status.onPodNetwork) for (const port of container.ports) port.podPort = 0;
  }
}

/** Whether the controller is yet to give back the subnet that holds `address`: it is the Network's, and no node has it. */
async function isUnassigned(address: string, { store, nodes }: PodSourceContext): Promise<boolean> {
  const ranges = (await store.getObject(kinds.Network, NETWORK_NAME))?.spec;
  if (ranges === undefined || !contains(parseCidr(ranges.podRange), address)) return false;
  const subnet = formatCidr(cidrAround(addressToNumber(address), ranges.subnetPrefixLength));
  return ![...nodes.items.values()].some(({ spec }) => spec?.podCidr === subnet);
}

/**
 * The subnet against which to check a report, or undefined if the report should go unanswered for now. After a restore
 * or a rejoin a node reports its pods before the controller has given its subnet back, however long that takes, and it
 * would not repeat a report that was answered.
 */
export async function subnetFor(
  node: string,
  { pods }: StatusReport,
  context: PodSourceContext,
): Promise<string | undefined> {
  const { nodes } = context;
  const subnet = (): string => nodes.items.get(node)?.spec?.podCidr ?? '';
  const stray = pods.find(({ status }) => isOutside(subnet(), status))?.status;
  if (stray === undefined) return subnet();
  await nodes.catchUp();
  const stored = nodes.items.get(node);
  if (subnet() !== '' || stored === undefined || stored.status?.network?.lacking) return subnet();
  // The subnet may arrive during the read of the Network, so it is looked up again.
  return (await isUnassigned(stray.podIp, context)) ? undefined : subnet();
}

// The addresses and ports in a node's reports reach every other node's router, rules and policies.

import type { StatusReport } from '../../../gen/berth/internal/v1/node_pb.ts';
import type { ContainerPort } from '../../../gen/berth/v1/container_pb.ts';
import type { PodStatus } from '../../../gen/berth/v1/pod_pb.ts';
import { getOrAdd } from '../../../libs/basics/collections/maps.ts';
import { isPodAddressIn } from '../../../libs/model/network/ranges.ts';
import type { PodSourceContext } from '../context.ts';

/** An IP address or a host's name. */
const ADDRESS = /^[\w.:%-]{0,253}$/;
const SUBNET_WAIT_MS = 10_000;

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

/**
 * Returns a function that gives the subnet against which to check a report, or undefined if the report should go
 * unanswered for now. After a restore or a rejoin a node reports its pods before the controller has given its subnet back,
 * and it would not repeat a report that was answered.
 */
export function createSubnetWait({ term, nodes }: PodSourceContext) {
  const waitingSinceMs = new Map<string, number>();
  const subnetOf = (node: string): string => nodes.items.get(node)?.spec?.podCidr ?? '';
  nodes.onChange((name, next) => (next && !subnetOf(name)) || waitingSinceMs.delete(name), term.signal);

  return async (node: string, { pods }: StatusReport): Promise<string | undefined> => {
    if (!pods.some(({ status }) => isOutside(subnetOf(node), status))) return subnetOf(node);
    await nodes.catchUp();
    if (subnetOf(node) !== '' || !nodes.items.has(node)) return subnetOf(node);
    const sinceMs = getOrAdd(waitingSinceMs, node, () => performance.now());
    return performance.now() - sinceMs < SUBNET_WAIT_MS ? undefined : '';
  };
}

import type { ContainerPort } from '../../../gen/berth/v1/container_pb.ts';
import type { PodStatus } from '../../../gen/berth/v1/pod_pb.ts';

/** An IP address or a host's name. */
const ADDRESS = /^[\w.:%-]{0,253}$/;

const isPort = ({ hostPort }: ContainerPort): boolean => hostPort >= 0 && hostPort <= 65_535;

/** Removes, in place, what cannot be an address or a port. These reach the router of every other node. */
export function keepDialable(status: PodStatus): void {
  if (!ADDRESS.test(status.podIp)) status.podIp = '';
  for (const container of [...status.containerStatuses, ...status.initContainerStatuses]) {
    container.ports = container.ports.filter(isPort);
  }
}

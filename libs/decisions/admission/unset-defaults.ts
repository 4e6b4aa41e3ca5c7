import type { Container } from '../../../gen/berth/v1/container_pb.ts';
import type { PodSpec } from '../../../gen/berth/v1/pod_pb.ts';

function unsetInContainer(container: Container): void {
  for (const port of container.ports) if (port.hostIp === '0.0.0.0') port.hostIp = '';
  for (const mount of container.volumeMounts) if (mount.mountPropagation === 'None') mount.mountPropagation = '';
  if (container.terminationMessagePath === '/dev/termination-log') container.terminationMessagePath = '';
  if (container.terminationMessagePolicy === 'File') container.terminationMessagePolicy = '';
  // An image may name another signal, so in a container SIGTERM says something.
  if (container.image === '' && container.lifecycle?.stopSignal === 'SIGTERM') container.lifecycle.stopSignal = '';
}

/**
 * Clears the fields that only spell out a default, and that an earlier release dropped for that reason. The same manifest
 * then still gives the stored spec, so applying it again rolls no pods and is no change to a Pod or a Job. A field that a
 * release begins to honour belongs here, unless its default is false or an empty list, which are never stored.
 */
export function unsetDefaults(spec: PodSpec): void {
  if (spec.dnsPolicy === 'ClusterFirst') spec.dnsPolicy = '';
  const { nameservers = [], searches = [], options = [] } = spec.dnsConfig ?? {};
  if (nameservers.length + searches.length + options.length === 0) spec.dnsConfig = undefined;
  for (const container of [...spec.initContainers, ...spec.containers]) unsetInContainer(container);
}

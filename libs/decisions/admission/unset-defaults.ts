import type { Container } from '../../../gen/berth/v1/container_pb.ts';
import type { PodSpec } from '../../../gen/berth/v1/pod_pb.ts';

export const TERMINATION_LOG = '/dev/termination-log';

function unsetEmptyProfile({ securityContext }: Container | PodSpec): void {
  if (securityContext?.appArmorProfile?.type === '') securityContext.appArmorProfile = undefined;
}

function unsetInContainer(container: Container): void {
  unsetEmptyProfile(container);
  for (const port of container.ports) if (port.hostIp === '0.0.0.0') port.hostIp = '';
  for (const mount of container.volumeMounts) if (mount.mountPropagation === 'None') mount.mountPropagation = '';
  if (container.terminationMessagePath === TERMINATION_LOG) container.terminationMessagePath = '';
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
  unsetEmptyProfile(spec);
  if (spec.dnsPolicy === 'ClusterFirst') spec.dnsPolicy = '';
  const { nameservers = [], searches = [], options = [] } = spec.dnsConfig ?? {};
  if (nameservers.length + searches.length + options.length === 0) spec.dnsConfig = undefined;
  for (const container of [...spec.initContainers, ...spec.containers]) unsetInContainer(container);
}

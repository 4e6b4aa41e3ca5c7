import { posix } from 'node:path';
import type { Container } from '../../../gen/berth/v1/container_pb.ts';
import type { PodSpec } from '../../../gen/berth/v1/pod_pb.ts';
import type { Field } from '../../model/resources/field.ts';
import { HOOKS, PROBES } from './probes.ts';
import { isSafeSysctl } from './sysctls.ts';
import { checkRange } from './values.ts';

/** A pod that is stopping is outside the quota, so it may not take for ever. */
export const TENANT_GRACE_MAX_SECONDS = 600;

export const NOT_FOR_TENANTS = "is not allowed in a tenant's namespace";

/**
 * The last steps into a host process's view of the machine run as root inside that view, so no tenant's volume may
 * stand where those steps find their programs, libraries or settings, or where a tenant could plant a link.
 */
const SYSTEM_FOLDER = /^\/(|s?bin|lib\w*|usr|etc|nix|proc|sys|dev|run|var|tmp|berth-(pod|etc|termination-log))(\/|$)/;

export function isSystemPath(path: string): boolean {
  return SYSTEM_FOLDER.test(posix.join('/', path));
}

function forbid(field: Field, uses: Readonly<Record<string, unknown>>): void {
  for (const [name, used] of Object.entries(uses)) if (used) field.at(name).refuse(NOT_FOR_TENANTS);
}

function checkMounts({ image, volumeMounts }: Container, field: Field): void {
  const folders = volumeMounts.map(({ mountPath }) => posix.join('/', mountPath, '/'));
  for (const [index, { mountPath, subPath, subPathExpr, mountPropagation }] of volumeMounts.entries()) {
    const item = field.at('volumeMounts').item(index);
    // Whoever writes the volume could turn a folder in it into a link between the agent's check and its mount.
    forbid(item, { subPath, subPathExpr });
    forbid(item, { mountPropagation });
    if (image !== '') continue;
    if (isSystemPath(mountPath)) {
      item.at('mountPath').refuse("is a system folder, which a tenant's host process cannot cover; use one like /data");
    } else if (folders.some((outer, other) => other !== index && folders[index]?.startsWith(outer))) {
      item.at('mountPath').refuse("is inside another volume, which a tenant's host process cannot have");
    }
  }
}

/** The agent makes these requests, and it reaches what the pod may not. */
function checkRequestHosts(container: Container, field: Field): void {
  for (const name of PROBES) {
    const probe = container[name];
    forbid(field.at(name), { 'httpGet.host': probe?.httpGet?.host, 'tcpSocket.host': probe?.tcpSocket?.host });
  }
  for (const name of HOOKS) {
    forbid(field.at('lifecycle').at(name), { 'httpGet.host': container.lifecycle?.[name]?.httpGet?.host });
  }
}

export function checkContainer(container: Container, field: Field): void {
  const context = container.securityContext;
  forbid(field.at('securityContext'), {
    privileged: context?.privileged,
    allowPrivilegeEscalation: context?.allowPrivilegeEscalation,
    runAsUser: context?.runAsUser !== undefined,
    runAsGroup: context?.runAsGroup !== undefined,
    'capabilities.add': context?.capabilities?.add.length,
    seccompProfile: context?.seccompProfile && context.seccompProfile.type !== 'RuntimeDefault',
    appArmorProfile: context?.appArmorProfile && context.appArmorProfile.type !== 'RuntimeDefault',
  });
  forbid(field, { volumeDevices: container.volumeDevices.length });
  field.each('ports', container.ports, ({ hostPort }, item) => forbid(item, { hostPort }));
  checkMounts(container, field);
  checkRequestHosts(container, field);
  // The file would be mounted there by root, at a place that the tenant chose. See SYSTEM_FOLDER.
  if (container.image === '') forbid(field, { terminationMessagePath: container.terminationMessagePath });
}

/** Records whatever would let a pod out of its namespace on a node. Both api and the agent ask. */
export function checkConfined(spec: PodSpec, field: Field): void {
  const context = spec.securityContext;
  forbid(field, { hostNetwork: spec.hostNetwork, hostPID: spec.hostPid, hostIPC: spec.hostIpc });
  field.at('securityContext').each('sysctls', context?.sysctls ?? [], ({ name }, item) => {
    forbid(item, { name: !isSafeSysctl(name) });
  });
  forbid(field.at('securityContext'), {
    runAsUser: context?.runAsUser !== undefined,
    runAsGroup: context?.runAsGroup !== undefined,
    fsGroup: context?.fsGroup !== undefined,
    supplementalGroups: context?.supplementalGroups.length,
    seccompProfile: context?.seccompProfile && context.seccompProfile.type !== 'RuntimeDefault',
    appArmorProfile: context?.appArmorProfile && context.appArmorProfile.type !== 'RuntimeDefault',
  });
  field.each('volumes', spec.volumes, ({ hostPath, csi }, item) => forbid(item, { hostPath, csi }));
  field.each('initContainers', spec.initContainers, checkContainer);
  field.each('containers', spec.containers, checkContainer);
}

/** Records whatever would let a pod jump the queue, linger, or steer other namespaces' pods. */
export function checkPlacedFairly(spec: PodSpec, field: Field, before: PodSpec | undefined): void {
  const terms = [spec.affinity?.podAffinity, spec.affinity?.podAntiAffinity].flatMap((affinity) => [
    ...(affinity?.requiredDuringSchedulingIgnoredDuringExecution ?? []),
    ...(affinity?.preferredDuringSchedulingIgnoredDuringExecution ?? []).map((each) => each.podAffinityTerm),
  ]);
  forbid(field, {
    // The API shows a bound pod's node here.
    nodeName: spec.nodeName !== '' && spec.nodeName !== before?.nodeName,
    tolerations: spec.tolerations.length,
    priorityClassName: spec.priorityClassName,
    priority: spec.priority && spec.priority !== before?.priority,
  });
  const grace = field.at('terminationGracePeriodSeconds');
  checkRange(spec.terminationGracePeriodSeconds, grace, 0, TENANT_GRACE_MAX_SECONDS);
  if (terms.some((term) => term?.namespaces.length || term?.namespaceSelector)) {
    field.at('affinity').refuse(`looks at other namespaces, which ${NOT_FOR_TENANTS}`);
  }
}

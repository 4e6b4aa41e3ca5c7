// Which pods join the pod network, on a node that has it. The scheduler, api and the agent all decide by these.

import type { PodSpec } from '../../../gen/berth/v1/pod_pb.ts';
import { ADDON_LABEL } from '../apps/addon-types.ts';
import type { Labels } from '../resources/selectors.ts';

export interface PodOrigin {
  readonly isTenant: boolean;
  readonly isAddon: boolean;
}

/** `labels` include those of the pod's template. */
export function isAddonPod(labels: Labels): boolean {
  return Object.hasOwn(labels, ADDON_LABEL);
}

/** An administrator's host process stays on the machine's network, even beside a container that joins. */
export function hostProcessesJoin({ hostNetwork }: PodSpec, { isTenant, isAddon }: PodOrigin): boolean {
  return !hostNetwork && (isTenant || isAddon);
}

export function joinsPodNetwork(spec: PodSpec, origin: PodOrigin): boolean {
  const hasContainer = [...spec.initContainers, ...spec.containers].some(({ image }) => image !== '');
  return hostProcessesJoin(spec, origin) || (hasContainer && !spec.hostNetwork);
}

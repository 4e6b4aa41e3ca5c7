// What a pod's containers share with each other and with their node, beside the network.

import type { PodSpec } from '../../../gen/berth/v1/pod_pb.ts';
import type { Field } from '../../model/resources/field.ts';

function checkSharedProcesses({ initContainers, containers, hostPid, hostNetwork }: PodSpec, field: Field): void {
  const images = [...initContainers, ...containers].map(({ image }) => image);
  if (hostPid) field.refuse('cannot be true with hostPID');
  // Host processes see each other anyway.
  else if (!images.some(Boolean)) return;
  else if (images.includes('')) field.refuse("cannot show a host process to the pod's containers; use hostPID");
  else if (hostNetwork) field.refuse('needs a sandbox, which a pod with hostNetwork lacks; use hostPID');
}

export function checkSharing(spec: PodSpec, field: Field): void {
  if (spec.shareProcessNamespace) checkSharedProcesses(spec, field.at('shareProcessNamespace'));
  const hostPaths = new Set(spec.volumes.filter(({ hostPath }) => hostPath).map(({ name }) => name));
  for (const list of ['initContainers', 'containers'] as const) {
    field.each(list, spec[list], ({ volumeMounts }, container) => {
      container.each('volumeMounts', volumeMounts, ({ name, mountPropagation }, item) => {
        // Berth deletes the contents of other volumes, and would delete whatever was left mounted in one.
        if (mountPropagation === 'Bidirectional' && !hostPaths.has(name)) {
          item.at('mountPropagation').refuse('can be Bidirectional only for a hostPath volume');
        }
      });
    });
  }
}

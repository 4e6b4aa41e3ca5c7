import { clone, create, equals } from '@bufbuild/protobuf';
import { type Container, ContainerSchema, ResourceRequirementsSchema } from '../../../gen/berth/v1/container_pb.ts';
import { type PodSpec, PodSpecSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { TolerationSchema } from '../../../gen/berth/v1/scheduling_pb.ts';
import type { Field } from '../../model/resources/field.ts';
import { changedFields } from './differences.ts';

const FIXED = 'cannot be changed in a pod that exists; delete the pod and apply it again';

function withoutResizable(container: Container): Container {
  const copy = clone(ContainerSchema, container);
  copy.resources ??= create(ResourceRequirementsSchema);
  for (const list of [copy.resources.requests, copy.resources.limits]) {
    delete list.cpu;
    delete list.memory;
  }
  return copy;
}

function checkContainers(now: readonly Container[], before: readonly Container[], field: Field): void {
  if (now.length !== before.length) {
    field.refuse(FIXED);
    return;
  }
  for (const [index, container] of now.entries()) {
    const [changed, stored] = [withoutResizable(container), withoutResizable(before[index] ?? container)];
    for (const name of changedFields(ContainerSchema, changed, stored)) field.item(index).at(name).refuse(FIXED);
  }
}

/** A pod may be resized, and may gain tolerations, lose scheduling gates and get an earlier deadline. */
export function checkPodUpdate(spec: PodSpec, before: PodSpec, field: Field): void {
  // These are filled in after admission, so a manifest that leaves them out asks for no change.
  spec.nodeName ||= before.nodeName;
  spec.priority ??= before.priority;
  spec.priorityClassName ||= before.priorityClassName;
  spec.preemptionPolicy ||= before.preemptionPolicy;
  if (equals(PodSpecSchema, spec, before)) return;

  for (const name of changedFields(PodSpecSchema, spec, before)) {
    const changed = field.at(name);
    if (name === 'containers' || name === 'initContainers') checkContainers(spec[name], before[name], changed);
    else if (name === 'tolerations') {
      const kept = before.tolerations.every((old) =>
        spec.tolerations.some((each) =>
          equals(TolerationSchema, { ...each, tolerationSeconds: old.tolerationSeconds }, old),
        ),
      );
      if (!kept) changed.refuse('can only be added to in a pod that exists');
    } else if (name === 'schedulingGates') {
      const gates = new Set(before.schedulingGates.map((gate) => gate.name));
      if (spec.schedulingGates.some((gate) => !gates.has(gate.name))) {
        changed.refuse('can only be removed from a pod that exists');
      }
    } else if (name === 'activeDeadlineSeconds') {
      if ((spec.activeDeadlineSeconds ?? Infinity) > (before.activeDeadlineSeconds ?? Infinity)) {
        changed.refuse('can only be set or shortened in a pod that exists');
      }
    } else changed.refuse(FIXED);
  }
}

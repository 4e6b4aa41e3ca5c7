import { clone, isMessage } from '@bufbuild/protobuf';
import { type Container, ResourceRequirementsSchema } from '../../../gen/berth/v1/container_pb.ts';
import type { Plan } from '../../../gen/berth/v1/plan_pb.ts';
import { PodSchema, type PodSpec } from '../../../gen/berth/v1/pod_pb.ts';
import { CronJobSchema } from '../../../gen/berth/v1/workload_pb.ts';
import type { AnyObject } from '../resources/kinds.ts';
import { isWorkload } from '../workloads/workload.ts';

/** The spec of an object's pods and its path in a manifest, for a kind that has one. */
export function podSpecOf(object: AnyObject): { spec: PodSpec | undefined; path: string } {
  if (isMessage(object, PodSchema)) return { spec: object.spec, path: 'spec' };
  if (isMessage(object, CronJobSchema)) {
    return { spec: object.spec?.jobTemplate?.spec?.template?.spec, path: 'spec.jobTemplate.spec.template.spec' };
  }
  return { spec: isWorkload(object) ? object.spec?.template?.spec : undefined, path: 'spec.template.spec' };
}

export function containersOf(spec: PodSpec | undefined): Container[] {
  return spec ? [...spec.initContainers, ...spec.containers] : [];
}

/** Gives each of the object's containers the plan's size, in place. A plan without sizes leaves them their own. */
export function resizeTo(plan: Plan | undefined, object: AnyObject): void {
  const resources = plan?.spec?.resources;
  if (resources === undefined) return;
  for (const container of containersOf(podSpecOf(object).spec)) {
    container.resources = clone(ResourceRequirementsSchema, resources);
  }
}

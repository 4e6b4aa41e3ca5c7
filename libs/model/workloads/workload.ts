import type { Condition } from '../../../gen/berth/v1/meta_pb.ts';
import type { DaemonSet, Deployment, Job, StatefulSet } from '../../../gen/berth/v1/workload_pb.ts';
import { type AnyObject, type Kind, kindOf, kinds } from '../resources/kinds.ts';
import { metaOf } from '../resources/metadata.ts';
import { formatSelector } from '../resources/selectors.ts';

/** A kind whose pods are replaced when its template changes. */
export type RollingWorkload = Deployment | StatefulSet | DaemonSet;

/** A kind that owns pods. */
export type Workload = RollingWorkload | Job;

export const rollingKinds: readonly Kind[] = [kinds.Deployment, kinds.StatefulSet, kinds.DaemonSet];

export function isRollingWorkload(object: AnyObject): object is RollingWorkload {
  return rollingKinds.includes(kindOf(object));
}

export function isWorkload(object: AnyObject): object is Workload {
  return isRollingWorkload(object) || object.$typeName === 'berth.v1.Job';
}

/** A selector that matches all of the workload's pods, and perhaps other pods too. */
export function podSelectorOf(workload: Workload): string {
  const selector = workload.$typeName === 'berth.v1.Job' ? undefined : workload.spec?.selector;
  return selector ? formatSelector(selector) : `job-name=${metaOf(workload).name}`;
}

export function replicasOf(workload: Deployment | StatefulSet): number {
  return workload.spec?.replicas ?? 1;
}

/** The condition that ended the Job, if it has ended. */
export function endOf(job: Job): Condition | undefined {
  return job.status?.conditions.find(
    ({ type, status }) => (type === 'Complete' || type === 'Failed') && status === 'True',
  );
}

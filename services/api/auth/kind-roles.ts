import { type Kind, kinds } from '../../../libs/model/resources/kinds.ts';
import type { Role } from '../../../libs/model/tenants/roles.ts';
import { deny } from './credentials.ts';

type Roles = { readonly read: Role; readonly write?: Role };

const ORDINARY: Roles = { read: 'view', write: 'base' };
const READ_ONLY: Roles = { read: 'view' };

/** What a tenant needs for each kind. A kind that is not here is the administrators' alone. */
export const rolesByKind = new Map<Kind, Roles>([
  [kinds.Namespace, ORDINARY],
  [kinds.App, ORDINARY],
  [kinds.Pod, ORDINARY],
  [kinds.Deployment, ORDINARY],
  [kinds.StatefulSet, ORDINARY],
  [kinds.Job, ORDINARY],
  [kinds.CronJob, ORDINARY],
  [kinds.Service, ORDINARY],
  [kinds.Ingress, ORDINARY],
  [kinds.ConfigMap, ORDINARY],
  [kinds.PersistentVolumeClaim, ORDINARY],
  [kinds.Secret, { read: 'base', write: 'base' }],
  [kinds.HorizontalPodAutoscaler, { read: 'view', write: 'autoscale-allow' }],
  [kinds.Addon, { read: 'view', write: 'addon-management' }],
  [kinds.Event, READ_ONLY],
  [kinds.Release, READ_ONLY],
  [kinds.Domain, READ_ONLY],
  [kinds.Plan, READ_ONLY],
  [kinds.StorageClass, READ_ONLY],
]);

/** Throws if no role will do. */
export function roleFor(kind: Kind, verb: keyof Roles): Role {
  return rolesByKind.get(kind)?.[verb] ?? deny(`only an administrator may ${verb} ${kind.collection}`);
}

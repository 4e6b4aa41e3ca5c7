import { create, type DescMessage, type Message } from '@bufbuild/protobuf';
import { AddonSchema } from '../../../gen/berth/v1/addon_pb.ts';
import { AppSchema, DomainSchema, ReleaseSchema } from '../../../gen/berth/v1/app_pb.ts';
import { ClusterSchema, EventSchema, NamespaceSchema, NodeSchema } from '../../../gen/berth/v1/cluster_pb.ts';
import { ConfigMapSchema, SecretSchema } from '../../../gen/berth/v1/config_pb.ts';
import type { ObjectMeta } from '../../../gen/berth/v1/meta_pb.ts';
import { IngressSchema, ServiceSchema } from '../../../gen/berth/v1/network_pb.ts';
import { OperationSchema } from '../../../gen/berth/v1/operation_pb.ts';
import { PlanSchema } from '../../../gen/berth/v1/plan_pb.ts';
import { PodSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { type Resource, ResourceSchema } from '../../../gen/berth/v1/resource_pb.ts';
import { PodDisruptionBudgetSchema, PriorityClassSchema } from '../../../gen/berth/v1/scheduling_pb.ts';
import { VolumeMoveSchema } from '../../../gen/berth/v1/volume_move_pb.ts';
import {
  NodeLocalStorageSchema,
  PersistentVolumeClaimSchema,
  PersistentVolumeSchema,
  StorageClassSchema,
  VolumeSnapshotSchema,
} from '../../../gen/berth/v1/volume_pb.ts';
import {
  CronJobSchema,
  DaemonSetSchema,
  DeploymentSchema,
  HorizontalPodAutoscalerSchema,
  JobSchema,
  StatefulSetSchema,
} from '../../../gen/berth/v1/workload_pb.ts';
import { BerthError } from '../../basics/errors/berth-error.ts';
import type { StoredKind, StoredObject } from '../../transport/store/objects.ts';

export const DEFAULT_NAMESPACE = 'default';

/** A resource of any kind, outside its Resource wrapper. */
export type AnyObject = Message & { metadata?: ObjectMeta };

export interface Kind<Schema extends DescMessage = DescMessage> extends StoredKind<Schema> {
  readonly name: string;
  readonly apiVersion: string;
  readonly shortNames: readonly string[];
  readonly namespaced: boolean;
}

export type ObjectOf<Of extends Kind> = StoredObject<Of>;

function define<Schema extends DescMessage>(
  schema: Schema,
  apiVersion: string,
  collection: string,
  { shortNames = [], namespaced = true }: { shortNames?: string[]; namespaced?: boolean } = {},
): Kind<Schema> {
  return { name: schema.name, apiVersion, collection, shortNames, namespaced, schema };
}

export const kinds = {
  Namespace: define(NamespaceSchema, 'v1', 'namespaces', { shortNames: ['ns'], namespaced: false }),
  Node: define(NodeSchema, 'v1', 'nodes', { shortNames: ['no'], namespaced: false }),
  Event: define(EventSchema, 'v1', 'events', { shortNames: ['ev'] }),
  Pod: define(PodSchema, 'v1', 'pods', { shortNames: ['po'] }),
  Deployment: define(DeploymentSchema, 'apps/v1', 'deployments', { shortNames: ['deploy'] }),
  StatefulSet: define(StatefulSetSchema, 'apps/v1', 'statefulsets', { shortNames: ['sts'] }),
  DaemonSet: define(DaemonSetSchema, 'apps/v1', 'daemonsets', { shortNames: ['ds'] }),
  Job: define(JobSchema, 'batch/v1', 'jobs'),
  CronJob: define(CronJobSchema, 'batch/v1', 'cronjobs', { shortNames: ['cj'] }),
  HorizontalPodAutoscaler: define(HorizontalPodAutoscalerSchema, 'autoscaling/v2', 'horizontalpodautoscalers', {
    shortNames: ['hpa'],
  }),
  Service: define(ServiceSchema, 'v1', 'services', { shortNames: ['svc'] }),
  Ingress: define(IngressSchema, 'networking.k8s.io/v1', 'ingresses', { shortNames: ['ing'] }),
  ConfigMap: define(ConfigMapSchema, 'v1', 'configmaps', { shortNames: ['cm'] }),
  Secret: define(SecretSchema, 'v1', 'secrets'),
  PriorityClass: define(PriorityClassSchema, 'scheduling.k8s.io/v1', 'priorityclasses', {
    shortNames: ['pc'],
    namespaced: false,
  }),
  PodDisruptionBudget: define(PodDisruptionBudgetSchema, 'policy/v1', 'poddisruptionbudgets', { shortNames: ['pdb'] }),
  StorageClass: define(StorageClassSchema, 'storage.k8s.io/v1', 'storageclasses', {
    shortNames: ['sc'],
    namespaced: false,
  }),
  PersistentVolumeClaim: define(PersistentVolumeClaimSchema, 'v1', 'persistentvolumeclaims', { shortNames: ['pvc'] }),
  PersistentVolume: define(PersistentVolumeSchema, 'v1', 'persistentvolumes', {
    shortNames: ['pv'],
    namespaced: false,
  }),
  VolumeSnapshot: define(VolumeSnapshotSchema, 'snapshot.storage.k8s.io/v1', 'volumesnapshots', { shortNames: ['vs'] }),
  VolumeMove: define(VolumeMoveSchema, 'berth/v1', 'volumemoves', { namespaced: false }),
  NodeLocalStorage: define(NodeLocalStorageSchema, 'csi.aliyun.com/v1alpha1', 'nodelocalstorages', {
    shortNames: ['nls'],
    namespaced: false,
  }),
  Cluster: define(ClusterSchema, 'berth/v1', 'clusters', { namespaced: false }),
  App: define(AppSchema, 'berth/v1', 'apps'),
  Release: define(ReleaseSchema, 'berth/v1', 'releases'),
  Domain: define(DomainSchema, 'berth/v1', 'domains', { namespaced: false }),
  Operation: define(OperationSchema, 'berth/v1', 'operations', { shortNames: ['op'], namespaced: false }),
  Plan: define(PlanSchema, 'berth/v1', 'plans', { namespaced: false }),
  Addon: define(AddonSchema, 'berth/v1', 'addons'),
};

export const allKinds: readonly Kind[] = Object.values(kinds);

const byTypeName = new Map(allKinds.map((kind) => [kind.schema.typeName, kind]));
const byAlias = new Map(
  allKinds.flatMap((kind) =>
    [kind.name.toLowerCase(), kind.collection, ...kind.shortNames].map((alias) => [alias, kind]),
  ),
);
const caseByTypeName = new Map(ResourceSchema.fields.map((field) => [field.message?.typeName, field.localName]));

/** By name, plural or short name, in any case. */
export function findKind(alias: string): Kind | undefined {
  return byAlias.get(alias.toLowerCase());
}

export function requireKind(alias: string): Kind {
  const kind = findKind(alias);
  if (kind) return kind;
  const known = allKinds.map(({ collection }) => collection).join(', ');
  throw new BerthError('InvalidArgument', `unknown kind ${JSON.stringify(alias)}; the kinds are ${known}`);
}

export function kindOf(object: Message): Kind {
  return byTypeName.get(object.$typeName) ?? requireKind(object.$typeName);
}

export function wrap(object: AnyObject): Resource {
  const resource = create(ResourceSchema);
  resource.kind = { case: caseByTypeName.get(object.$typeName), value: object } as Resource['kind'];
  return resource;
}

export function unwrap(resource: Resource | undefined): AnyObject {
  const object = resource?.kind.value;
  if (object === undefined) throw new BerthError('InvalidArgument', 'a resource is empty, or of an unknown kind');
  return object;
}

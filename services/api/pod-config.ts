import type { MessageInitShape } from '@bufbuild/protobuf';
import type { GetPodConfigResponseSchema } from '../../gen/berth/internal/v1/node_pb.ts';
import type { PodSpec } from '../../gen/berth/v1/pod_pb.ts';
import { BerthError } from '../../libs/errors/berth-error.ts';
import { isMirror, type PodRecord } from '../../libs/pods/pod-record.ts';
import { fileSourcesOf } from '../../libs/pods/volume-files.ts';
import { type Kind, kinds, type ObjectOf } from '../../libs/resources/kinds.ts';
import { decodeObject } from '../../libs/store/operations.ts';
import type { Store } from '../../libs/store/store.ts';
import { listAll, readPods } from './lookup.ts';

type Names = (string | undefined)[];

function referencesOf(spec: PodSpec): { configMaps: Names; secrets: Names } {
  const containers = [...spec.initContainers, ...spec.containers];
  const values = containers.flatMap(({ env }) => env.map(({ valueFrom }) => valueFrom));
  const sources = containers.flatMap(({ envFrom }) => envFrom);
  const files = fileSourcesOf(spec.volumes);
  return {
    configMaps: [
      ...values.map((value) => value?.configMapKeyRef?.name),
      ...sources.map((source) => source.configMapRef?.name),
      ...files.map((source) => source.configMap?.name),
    ],
    secrets: [
      ...values.map((value) => value?.secretKeyRef?.name),
      ...sources.map((source) => source.secretRef?.name),
      ...files.map((source) => source.secret?.name),
      ...spec.imagePullSecrets.map(({ name }) => name),
    ],
  };
}

async function readNamed<Of extends Kind>(
  store: Store,
  kind: Of,
  pod: PodRecord,
  names: Names,
): Promise<ObjectOf<Of>[]> {
  const keys = [...new Set(names)].flatMap((name) => (name ? [`${pod.metadata.namespace}/${name}`] : []));
  const entries = await store.get(keys.map((key) => ({ collection: kind.collection, key })));
  return entries.flatMap((entry) => (entry ? [decodeObject(kind, entry)] : []));
}

/** All that a node may read: what the pods bound to it refer to. */
export async function podConfig(
  store: Store,
  node: string,
  key: string,
): Promise<MessageInitShape<typeof GetPodConfigResponseSchema>> {
  const pod = (await readPods(store, [key])).get(key);
  // A node writes its own static pods, so what they refer to would be whatever it liked.
  if (pod?.node !== node || isMirror(pod))
    throw new BerthError('PermissionDenied', `pod ${key} is not bound to ${node}`);
  const references = referencesOf(pod.spec);
  const [configMaps, secrets, services, namespace] = await Promise.all([
    readNamed(store, kinds.ConfigMap, pod, references.configMaps),
    readNamed(store, kinds.Secret, pod, references.secrets),
    listAll(store, kinds.Service, `${pod.metadata.namespace}/`),
    store.getObject(kinds.Namespace, pod.metadata.namespace),
  ]);
  if (namespace === undefined) throw new BerthError('NotFound', `there is no namespace ${pod.metadata.namespace}`);
  return { configMaps, secrets, services, tenantUser: namespace.spec?.user };
}

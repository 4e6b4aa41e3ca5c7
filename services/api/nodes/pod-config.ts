import type { MessageInitShape } from '@bufbuild/protobuf';
import type { GetPodConfigResponseSchema } from '../../../gen/berth/internal/v1/node_pb.ts';
import type { PodSpec } from '../../../gen/berth/v1/pod_pb.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { NETWORK_NAME } from '../../../libs/model/network/addresses.ts';
import { whyPodNeedsNetwork } from '../../../libs/model/network/needs.ts';
import { isMirror, type PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { readPods } from '../../../libs/model/pods/read-pods.ts';
import { fileSourcesOf } from '../../../libs/model/pods/volume-files.ts';
import { type Kind, kinds, type ObjectOf } from '../../../libs/model/resources/kinds.ts';
import { listAll } from '../../../libs/model/resources/list-all.ts';
import { revisionOf } from '../../../libs/model/resources/metadata.ts';
import { ownerOf } from '../../../libs/model/tenants/namespaces.ts';
import { decodeObject } from '../../../libs/transport/store/objects.ts';
import { AFTER_BACKUP_LABEL, isHeld, readRestore, restoreLabelOf } from '../../../libs/transport/store/restores.ts';
import type { Store } from '../../../libs/transport/store/store.ts';
import { deny } from '../auth/credentials.ts';

const distinct = (names: (string | undefined)[]): string[] => [...new Set(names.flatMap((name) => name || []))];

function referencesOf(spec: PodSpec): { configMaps: string[]; secrets: string[] } {
  const containers = [...spec.initContainers, ...spec.containers];
  const values = containers.flatMap(({ env }) => env.map(({ valueFrom }) => valueFrom));
  const sources = containers.flatMap(({ envFrom }) => envFrom);
  const files = fileSourcesOf(spec.volumes);
  return {
    configMaps: distinct([
      ...values.map((value) => value?.configMapKeyRef?.name),
      ...sources.map((source) => source.configMapRef?.name),
      ...files.map((source) => source.configMap?.name),
    ]),
    secrets: distinct([
      ...values.map((value) => value?.secretKeyRef?.name),
      ...sources.map((source) => source.secretRef?.name),
      ...files.map((source) => source.secret?.name),
      ...spec.imagePullSecrets.map(({ name }) => name),
    ]),
  };
}

async function readNamed<Of extends Kind>(store: Store, kind: Of, prefix: string, names: string[]) {
  const entries = await store.get(names.map((name) => ({ collection: kind.collection, key: prefix + name })));
  return entries.flatMap((entry): ObjectOf<Of>[] => (entry ? [decodeObject(kind, entry)] : []));
}

/**
 * A pod that is newer than a restored backup was reported by its node, which could have made it up to read Secrets. It is
 * trusted once the operator has seen it listed and released the restore. Until then, the node uses its saved config.
 */
async function checkTrustedAfterRestore(store: Store, pod: PodRecord, lacksConfig: boolean): Promise<void> {
  const label = pod.metadata.labels[AFTER_BACKUP_LABEL];
  if (label === undefined) return;
  if (lacksConfig) throw new BerthError('NotFound', `the restored backup lacks some of the config of pod ${pod.key}`);
  const restore = await readRestore(store);
  if (restore === undefined || label !== restoreLabelOf(restore)) return;
  if (!isHeld(restore) && (pod.binding?.time ?? '') <= restore.releaseTime) return;
  deny(`pod ${pod.key} is in neither the restored backup nor its release`);
}

/** The ConfigMaps, Secrets and Services that a pod needs. A node gets them only for a pod that is bound to it. */
export async function podConfig(
  store: Store,
  node: string,
  key: string,
): Promise<MessageInitShape<typeof GetPodConfigResponseSchema>> {
  const pod = (await readPods(store, [key])).get(key);
  // A node writes its own static pods, so it could make one refer to any Secret.
  if (pod?.node !== node || isMirror(pod)) deny(`pod ${key} is not bound to ${node}`);
  const references = referencesOf(pod.spec);
  const prefix = `${pod.metadata.namespace}/`;
  const [configMaps, secrets, services, policies, namespace, network] = await Promise.all([
    readNamed(store, kinds.ConfigMap, prefix, references.configMaps),
    readNamed(store, kinds.Secret, prefix, references.secrets),
    listAll(store, kinds.Service, prefix),
    listAll(store, kinds.NetworkPolicy, prefix),
    store.getObject(kinds.Namespace, pod.metadata.namespace),
    store.getObject(kinds.Network, NETWORK_NAME),
  ]);
  if (namespace === undefined) throw new BerthError('NotFound', `there is no namespace ${pod.metadata.namespace}`);
  const lacksConfig = configMaps.length < references.configMaps.length || secrets.length < references.secrets.length;
  await checkTrustedAfterRestore(store, pod, lacksConfig);
  return {
    configMaps,
    secrets,
    services,
    tenantUser: namespace.spec?.user,
    policyRevision: policies.map(revisionOf).sort((a, b) => Number(b - a))[0],
    needsPodNetwork: whyPodNeedsNetwork(pod, { network, policies, isTenant: ownerOf(namespace) !== '' }) !== undefined,
  };
}

import { create } from '@bufbuild/protobuf';
import { type LabelSelector, LabelSelectorSchema } from '../../../gen/berth/v1/meta_pb.ts';
import { type NodeSelectorTerm, NodeSelectorTermSchema } from '../../../gen/berth/v1/scheduling_pb.ts';
import {
  type NodeLocalStorage,
  NodeLocalStorageSchema,
  type PersistentVolume,
  type PersistentVolumeClaim,
  PersistentVolumeClaimSchema,
  PersistentVolumeSchema,
  type StorageClass,
  StorageClassSchema,
  type VolumeSnapshot,
  VolumeSnapshotSchema,
} from '../../../gen/berth/v1/volume_pb.ts';
import type { Labels } from '../../model/resources/selectors.ts';
import { countable, type KubeClaim, type KubeObject, type KubeStorageClass, toMessage } from './objects.ts';
import { createWatcher, type KubeConnection, type Watcher } from './watcher.ts';

export type WatchedClaim = PersistentVolumeClaim & { readonly selector: LabelSelector | undefined };
type WatchedClass = StorageClass & { readonly allowedTopologies: NodeSelectorTerm[] };

export type StorageWatchers = {
  readonly inventories: Watcher<NodeLocalStorage>;
  readonly classes: Watcher<WatchedClass>;
  readonly claims: Watcher<WatchedClaim>;
  readonly volumes: Watcher<PersistentVolume>;
  readonly snapshots: Watcher<VolumeSnapshot>;
  /** True for a class whose snapshots open-local mounts in place, read-only. */
  readonly snapshotClasses: Watcher<boolean>;
};

const SNAPSHOTS = '/apis/snapshot.storage.k8s.io/v1';

function readClaim(claim: KubeClaim): WatchedClaim {
  const message = toMessage(PersistentVolumeClaimSchema, claim);
  // The API server fills in the default class, so a claim without one has none.
  if (message.spec) message.spec.storageClassName ??= '';
  if (message.spec?.resources) message.spec.resources.requests = countable(message.spec.resources.requests);
  return { ...message, selector: claim.spec.selector && toMessage(LabelSelectorSchema, claim.spec.selector) };
}

function readVolume(volume: KubeObject): PersistentVolume {
  const message = toMessage(PersistentVolumeSchema, volume);
  if (message.spec) message.spec.capacity = countable(message.spec.capacity);
  return message;
}

function readClass(object: KubeStorageClass): WatchedClass {
  const allowedTopologies = (object.allowedTopologies ?? []).map(({ matchLabelExpressions = [] }) =>
    create(NodeSelectorTermSchema, {
      matchExpressions: matchLabelExpressions.map(({ key, values }) => ({ key, operator: 'In', values })),
    }),
  );
  return { ...toMessage(StorageClassSchema, object), allowedTopologies };
}

export function createStorageWatchers(connection: KubeConnection): StorageWatchers {
  return {
    inventories: createWatcher(connection, {
      path: '/apis/csi.aliyun.com/v1alpha1/nodelocalstorages',
      optional: true,
      read: (object) => toMessage(NodeLocalStorageSchema, object),
    }),
    classes: createWatcher(connection, { path: '/apis/storage.k8s.io/v1/storageclasses', read: readClass }),
    claims: createWatcher(connection, { path: '/api/v1/persistentvolumeclaims', read: readClaim }),
    volumes: createWatcher(connection, { path: '/api/v1/persistentvolumes', read: readVolume }),
    snapshots: createWatcher(connection, {
      path: `${SNAPSHOTS}/volumesnapshots`,
      optional: true,
      read: (object) => toMessage(VolumeSnapshotSchema, object),
    }),
    snapshotClasses: createWatcher(connection, {
      path: `${SNAPSHOTS}/volumesnapshotclasses`,
      optional: true,
      read: ({ parameters }: KubeObject & { parameters?: Labels }) =>
        parameters?.['csi.aliyun.com/readonly'] === 'true',
    }),
  };
}

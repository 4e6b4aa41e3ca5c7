import { create, type MessageInitShape } from '@bufbuild/protobuf';
import { type Volume, VolumeSchema } from '../../../../gen/berth/v1/pod_pb.ts';
import {
  type ClaimSpecSchema,
  NodeLocalStorageSchema,
  type PersistentVolumeClaim,
  PersistentVolumeClaimSchema,
  PersistentVolumeSchema,
  StorageClassSchema,
} from '../../../../gen/berth/v1/volume_pb.ts';
import { parseQuantity } from '../../../model/resources/quantity.ts';
import { replicationFor } from '../../../model/volumes/replication.ts';
import { toDiskAllocation } from './inventory.ts';
import { DiskLedger } from './ledger.ts';
import { cloneBeside, replicaEntries } from './new-replicas.ts';
import type { DiskUser } from './request.ts';
import type { StorageObject } from './storage-index.ts';

export const GIB = 1024 ** 3;
const bytes = (size: string) => BigInt(parseQuantity(size));

export interface Disk {
  name: string;
  size: string;
  media?: string;
  fsType?: string;
  readOnly?: boolean;
}

export function inventory(
  node: string,
  groups: Record<string, string>,
  { devices = [], mountPoints = [], spdk = false }: { devices?: Disk[]; mountPoints?: Disk[]; spdk?: boolean } = {},
) {
  const info = ({ name, size, media = 'ssd', readOnly }: Disk) => ({
    name,
    total: bytes(size),
    mediaType: media,
    readOnly,
  });
  return create(NodeLocalStorageSchema, {
    metadata: { name: node },
    spec: { spdkConfig: { deviceType: spdk ? 'vhost' : '' } },
    status: {
      nodeStorageInfo: {
        volumeGroups: Object.entries(groups).map(([name, size]) => ({ name, allocatable: bytes(size) })),
        mountPoints: mountPoints.map((disk) => ({ ...info(disk), fsType: disk.fsType, device: `under ${disk.name}` })),
        deviceInfo: [...devices, ...mountPoints.map((disk) => ({ ...disk, name: `under ${disk.name}` }))].map(info),
      },
      filteredStorageInfo: {
        volumeGroups: Object.keys(groups),
        mountPoints: mountPoints.map(({ name }) => name),
        devices: devices.map(({ name }) => name),
      },
    },
  });
}

/** A node with the directory "d", which replicates unless `status` says otherwise. */
export function directory(node: string, size: string, status: object = {}) {
  return create(NodeLocalStorageSchema, {
    metadata: { name: node },
    status: {
      nodeStorageInfo: { directories: [{ name: 'd', allocatable: bytes(size) }] },
      filteredStorageInfo: { directories: ['d'] },
      transfer: { address: node, port: 1 },
      replicates: true,
      ...status,
    },
  });
}

/** "copies1" to "copies4", and "automatic" with two copies. */
export function replicatingClasses() {
  const ofDirectories = (name: string, parameters: object) =>
    storageClass(name, { volumeType: 'Directory', ...parameters });
  return [
    ...['1', '2', '3', '4'].map((copies) => ofDirectories(`copies${copies}`, { copies })),
    ofDirectories('automatic', { copies: '2', failover: 'Automatic' }),
  ];
}

/** The claim's volume in the directory "d" of the first node, with replicas on the others. */
export function replicatedVolume(of: PersistentVolumeClaim, [primary, ...replicas]: string[], status: object = {}) {
  const volume = volumeOf(of, primary, 'd', { provisioned: true, data: { state: 'Ready', pooled: true }, ...status });
  const { spec } = volume;
  spec.allocation.type = 'Directory';
  const on = (node: string) => ({ ...toDiskAllocation(spec.allocation), node });
  const storageClass = replicatingClasses().find(({ metadata }) => metadata.name === spec.storageClassName);
  spec.replication = replicationFor(storageClass, Number(storageClass.parameters.copies), 'group');
  if (replicas.length > 0)
    spec.copies = [cloneBeside(on(primary), 1), ...replicas.flatMap((node) => replicaEntries(on(node), 1))];
  return volume;
}

export function storageClass(name: string, parameters: Record<string, string> = {}, provisioner = 'berth/local') {
  return create(StorageClassSchema, {
    metadata: { name },
    provisioner,
    parameters: { volumeType: 'LVM', ...parameters },
    reclaimPolicy: 'Retain',
    allowVolumeExpansion: true,
  });
}

/** Of the class "lvm" unless told otherwise. */
export function claim(
  name: string,
  size: string,
  { uid = `uid-${name}`, ...spec }: { uid?: string } & MessageInitShape<typeof ClaimSpecSchema> = {},
) {
  return create(PersistentVolumeClaimSchema, {
    metadata: { namespace: 'default', name, uid },
    spec: { storageClassName: 'lvm', volumeMode: 'Filesystem', resources: { requests: { storage: size } }, ...spec },
  });
}

/** The volume that binding the claim would make. */
export function volumeOf({ metadata, spec }: PersistentVolumeClaim, node: string, pool: string, status: object = {}) {
  const { storage } = spec.resources.requests;
  return create(PersistentVolumeSchema, {
    metadata: { name: `pvc-${metadata.uid}`, uid: `volume-${metadata.uid}` },
    spec: {
      capacity: { storage },
      claimRef: { namespace: metadata.namespace, name: metadata.name, uid: metadata.uid },
      storageClassName: spec.storageClassName,
      volumeMode: spec.volumeMode,
      persistentVolumeReclaimPolicy: 'Retain',
      dataGeneration: 1,
      allocation: { node, type: 'LVM', pool, bytes: bytes(storage) },
    },
    status: { phase: 'Bound', ...status },
  });
}

export function mounts(...claims: string[]): Volume[] {
  return claims.map((claimName, index) =>
    create(VolumeSchema, { name: `v${index}`, persistentVolumeClaim: { claimName } }),
  );
}

export function user(name: string, volumes: Volume[]): DiskUser {
  return { key: `default/${name}`, uid: name, namespace: 'default', spec: { volumes } };
}

/** It has the class "lvm", which names no group. */
export function ledgerOf(...objects: StorageObject[]): DiskLedger {
  const ledger = new DiskLedger();
  for (const object of [storageClass('lvm'), ...objects]) ledger.set(object);
  return ledger;
}

export function usedGib(ledger: DiskLedger, node: string): number[] {
  return ledger.spaceOn(node).pools.map(({ used }) => used / GIB);
}

// What a failover writes: first a fence, and then the promotion with its diverged volume.

import { createHash } from 'node:crypto';
import { create } from '@bufbuild/protobuf';
import {
  type Failover,
  type FailoverFence,
  type PersistentVolume,
  PersistentVolumeSchema,
} from '../../../gen/berth/v1/volume_pb.ts';
import { metaOf, newMetadata } from '../resources/metadata.ts';
import { copiesOf, copyOn, withCopies } from './copies.ts';

export function fenceOf({ spec }: PersistentVolume): FailoverFence | undefined {
  return spec?.replication?.fence;
}

export function withFence(volume: PersistentVolume, fence: FailoverFence | undefined): PersistentVolume {
  const { spec } = volume;
  return spec?.replication ? { ...volume, spec: { ...spec, replication: { ...spec.replication, fence } } } : volume;
}

/** True of a fence that a backup brought back. What it says of the nodes may have stopped being true long ago. */
export function predatesRestore(fence: FailoverFence, epochStart: bigint): boolean {
  return fence.term < epochStart;
}

/** It follows from the copy, so that after a restore every node's report leads to the same diverged volume. */
function divergedUidOf({ metadata, spec }: PersistentVolume): string {
  const hash = createHash('sha256').update(`${metadata?.uid} ${spec?.dataGeneration} ${spec?.allocation?.node}`);
  return hash.digest('hex').replace(/^(.{8})(.{4})(.{4})(.{4})(.{12}).*/, '$1-$2-$3-$4-$5');
}

/** The volume that keeps this one's primary copy after a failover. Only a deletion by name wipes it. */
export function divergedVolumeOf(volume: PersistentVolume): PersistentVolume {
  const { name, uid, labels } = metaOf(volume);
  const metadata = { ...newMetadata({ labels }), uid: divergedUidOf(volume) };
  const diverged = create(PersistentVolumeSchema, {
    metadata: { ...metadata, name: `${name.slice(0, 200)}-diverged-${metadata.uid.slice(0, 8)}` },
    spec: {
      persistentVolumeReclaimPolicy: 'Retain',
      divergedFrom: { volume: { kind: 'PersistentVolume', name, uid }, generation: volume.spec?.dataGeneration },
    },
    status: { phase: 'Released', provisioned: true },
  });
  if (!volume.spec || !diverged.spec) return diverged;
  const { capacity, accessModes, claimRef, storageClassName, volumeMode, mountOptions } = volume.spec;
  const { allocation, dataGeneration, fsType } = volume.spec;
  const kept = { capacity, accessModes, claimRef, storageClassName, volumeMode, mountOptions };
  return { ...diverged, spec: { ...diverged.spec, ...kept, allocation, dataGeneration, fsType } };
}

/** The replica on `failover.to` becomes the primary copy, under a higher generation. The old node keeps no entry. */
export function promoted(volume: PersistentVolume, failover: Failover): PersistentVolume {
  const { spec, status, ...rest } = withFence(volume, undefined);
  const replica = copyOn(spec, failover.to, 'Replica');
  if (!spec || !status || !replica) throw new Error(`${metaOf(volume).name} has no replica on ${failover.to}`);
  const replicas = status.replicas.filter(({ node }) => node !== failover.to);
  const next = {
    ...rest,
    spec: { ...spec, allocation: replica.allocation, dataGeneration: spec.dataGeneration + 1 },
    status: { ...status, data: undefined, replicas, replicationMessage: '', lastFailover: failover },
  };
  const others = copiesOf(spec).filter((copy) => copy !== replica && copy.allocation?.node !== failover.from);
  return withCopies(next, others);
}

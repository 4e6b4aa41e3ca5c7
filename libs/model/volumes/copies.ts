import { create } from '@bufbuild/protobuf';
import {
  type PersistentVolume,
  type VolumeCopy,
  VolumeCopySchema,
  type VolumeSpec,
} from '../../../gen/berth/v1/volume_pb.ts';

export type CopyRole = 'Incoming' | 'Superseded' | 'Replica' | 'Discarded' | 'Clone';

/** Every copy but the primary one. Berth's first release stored only `secondCopy`, to which no move ever switches. */
export function copiesOf(spec: VolumeSpec | undefined): readonly VolumeCopy[] {
  const { copies = [], secondCopy: allocation } = spec ?? {};
  return allocation && copies.length === 0 ? [create(VolumeCopySchema, { allocation, role: 'Superseded' })] : copies;
}

export function findCopy(spec: VolumeSpec | undefined, ...roles: CopyRole[]): VolumeCopy | undefined {
  return copiesOf(spec).find(({ role }) => roles.includes(role as CopyRole));
}

export function copyOn(spec: VolumeSpec | undefined, node: string, ...roles: CopyRole[]): VolumeCopy | undefined {
  return copiesOf(spec).find(({ role, allocation }) => allocation?.node === node && roles.includes(role as CopyRole));
}

export function replicasOf(spec: VolumeSpec | undefined): VolumeCopy[] {
  return copiesOf(spec).filter(({ role }) => role === 'Replica');
}

/** The volume's copy on the other node of its move, if it is being moved. */
export function movingCopyOf(spec: VolumeSpec | undefined): VolumeCopy | undefined {
  return findCopy(spec, 'Incoming', 'Superseded');
}

export function withCopies({ spec, ...volume }: PersistentVolume, copies: readonly VolumeCopy[]): PersistentVolume {
  const secondCopy = copies.find(({ role }) => role === 'Incoming' || role === 'Superseded')?.allocation;
  return { ...volume, spec: spec && { ...spec, copies: [...copies], secondCopy } };
}

/** True while a node holds a replica, or has yet to wipe one. */
export function hasReplicaData(spec: VolumeSpec | undefined): boolean {
  return findCopy(spec, 'Replica', 'Discarded') !== undefined;
}

/** Has the replicas on these nodes wiped. They stay charged until their nodes say that nothing is left. */
export function withDiscarded(volume: PersistentVolume, nodes: readonly string[]): PersistentVolume {
  const goes = ({ role, allocation }: VolumeCopy): boolean =>
    role === 'Replica' && nodes.includes(allocation?.node ?? '');
  const copies = copiesOf(volume.spec).map((copy) => (goes(copy) ? { ...copy, role: 'Discarded' } : copy));
  const { status } = volume;
  const replicas = status?.replicas.filter(({ node }) => !nodes.includes(node)) ?? [];
  return withCopies({ ...volume, status: status && { ...status, replicas } }, copies);
}

export function replicaNodesOf(spec: VolumeSpec | undefined): string[] {
  return replicasOf(spec).map(({ allocation }) => allocation?.node ?? '');
}

/** Drops what a move added beside the replicas: its copy, and the primary's Clone unless replicas need that too. */
export function withoutMovingCopy(volume: PersistentVolume): PersistentVolume {
  const kept: string[] = hasReplicaData(volume.spec) ? ['Replica', 'Discarded', 'Clone'] : [];
  return withCopies(
    volume,
    copiesOf(volume.spec).filter(({ role }) => kept.includes(role)),
  );
}

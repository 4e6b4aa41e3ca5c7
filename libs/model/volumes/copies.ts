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

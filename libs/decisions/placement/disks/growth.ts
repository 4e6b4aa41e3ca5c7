import type { PersistentVolume, VolumeCopy } from '../../../../gen/berth/v1/volume_pb.ts';
import { copiesOf, copyOn } from '../../../model/volumes/copies.ts';
import { type DiskAllocation, toDiskAllocation } from './inventory.ts';
import { type NodeSpace, shortagesOf } from './space.ts';

/** A discarded replica and its clone are only waiting to be wiped. */
export function growsWith({ spec }: PersistentVolume, { allocation }: VolumeCopy): boolean {
  return allocation !== undefined && !copyOn(spec, allocation.node, 'Discarded');
}

/** What each pool must give for a replicated volume's copies and clones to reach `bytes`, or which node is short. */
export function fitGrowthOfCopies(
  volume: PersistentVolume,
  bytes: number,
  ledger: { spaceOn(node: string): NodeSpace },
): DiskAllocation[] | string {
  const copies = copiesOf(volume.spec).filter((copy) => growsWith(volume, copy));
  const extras = [volume.spec?.allocation, ...copies.map(({ allocation }) => allocation)].flatMap((allocation) =>
    allocation ? [{ ...toDiskAllocation(allocation), bytes: bytes - Number(allocation.bytes) }] : [],
  );
  const shortages = shortagesOf(extras, ledger);
  return shortages.length > 0 ? `${shortages.join(', and ')} (each copy takes twice its size)` : extras;
}

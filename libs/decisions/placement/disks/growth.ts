import type { PersistentVolume, VolumeCopy } from '../../../../gen/berth/v1/volume_pb.ts';
import { describeBytes } from '../../../model/resources/quantity.ts';
import { copiesOf, copyOn } from '../../../model/volumes/copies.ts';
import type { DiskAllocation } from './inventory.ts';
import { freeIn, type NodeSpace } from './space.ts';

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
  const extras = new Map<string, DiskAllocation>();
  for (const allocation of [volume.spec?.allocation, ...copies.map((copy) => copy.allocation)]) {
    if (allocation === undefined) continue;
    const { node, type, pool } = allocation;
    const id = `${node} ${pool}`;
    extras.set(id, { node, type, pool, bytes: (extras.get(id)?.bytes ?? 0) + bytes - Number(allocation.bytes) });
  }
  const shortages = [...extras.values()].flatMap((extra) => {
    const pool = ledger.spaceOn(extra.node).pools.find(({ type, name }) => type === extra.type && name === extra.pool);
    const lacking = extra.bytes - (pool ? freeIn(pool) : 0);
    return lacking > 0 ? [`${extra.node} is ${describeBytes(lacking)} short in directory ${extra.pool}`] : [];
  });
  return shortages.length > 0 ? `${shortages.join(', and ')} (each copy takes twice its size)` : [...extras.values()];
}

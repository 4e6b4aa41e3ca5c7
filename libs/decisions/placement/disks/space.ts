import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { metaOf } from '../../../model/resources/metadata.ts';
import { capacityBytes, requestedBytes } from '../../../model/volumes/claims.ts';
import { isShared } from '../../../model/volumes/classes.ts';
import { copiesOf } from '../../../model/volumes/copies.ts';
import { chargeFor, type DiskPool, NO_DISKS, toUnit, type Unit, unitOf } from './inventory.ts';
import type { Catalogue } from './storage-index.ts';

export interface PoolSpace extends DiskPool {
  /** For a whole disk, all of it or none. It can exceed `bytes` after a pool has shrunk. */
  used: number;
}

/** One node's pools and how much of each is taken. */
export interface NodeSpace {
  readonly node: string;
  readonly spdk: boolean;
  readonly pools: readonly Readonly<PoolSpace>[];
  /** For each volume that is asked to grow, by name, the bytes that its pool lacks. With 0, the growth is charged. */
  readonly growth: ReadonlyMap<string, number>;
}

export function freeIn({ bytes, used }: PoolSpace): number {
  return Math.max(0, bytes - used);
}

/** The size that the volume's claim asks it to grow to, if it may. */
export function growthTarget(volume: PersistentVolume, catalogue: Catalogue): number | undefined {
  const claim = catalogue.claimOf(volume);
  if (claim === undefined || claim.spec?.resources?.requests.storage === volume.spec?.capacity.storage)
    return undefined;
  const asked = requestedBytes(claim.spec);
  const allowed = catalogue.classNamed(
    claim.spec?.storageClassName ?? volume.spec?.storageClassName,
  )?.allowVolumeExpansion;
  return allowed && asked > capacityBytes(volume) ? asked : undefined;
}

/** Worked out from the units themselves every time, so that no repeated or missed event can leave a count wrong. */
export function spaceOn(node: string, catalogue: Catalogue, reserved: Iterable<Unit>): NodeSpace {
  const inventory = catalogue.inventories.get(node) ?? NO_DISKS;
  const pools = inventory.pools.map(
    ({ type, name, bytes, media }): PoolSpace => ({ type, name, bytes, media, used: 0 }),
  );
  const poolOf = (unit: Unit): PoolSpace | undefined =>
    pools.find(({ type, name }) => name === unit.pool && type === unit.type);

  function charge(unit: Unit | undefined): void {
    const pool = unit?.node === node ? poolOf(unit) : undefined;
    if (unit && pool) pool.used = isShared(pool.type) ? pool.used + unit.bytes : pool.bytes;
  }

  const growing: { name: string; unit: Unit; target: number }[] = [];
  for (const volume of catalogue.volumesOn(node)) {
    const unit = unitOf(volume);
    const copies = copiesOf(volume.spec);
    charge(unit);
    for (const { allocation } of copies) charge(allocation && toUnit(allocation));
    const target = copies.length > 0 ? undefined : growthTarget(volume, catalogue);
    if (unit?.bytes && isShared(unit.type) && target) growing.push({ name: metaOf(volume).name, unit, target });
  }
  for (const { status } of catalogue.snapshotsOn(node)) charge(status?.allocation && toUnit(status.allocation));
  for (const unit of reserved) charge(unit);

  const growth = new Map<string, number>();
  for (const { name, unit, target } of growing.sort((a, b) => (a.name < b.name ? -1 : 1))) {
    const pool = poolOf(unit);
    const extra = chargeFor(unit.type, target) - unit.bytes;
    const lacking = Math.max(0, extra - (pool ? freeIn(pool) : 0));
    growth.set(name, lacking);
    if (pool && lacking === 0) pool.used += extra;
  }
  return { node, spdk: inventory.spdk, pools, growth };
}

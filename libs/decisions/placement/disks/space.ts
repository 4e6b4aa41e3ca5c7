import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { metaOf } from '../../../model/resources/metadata.ts';
import { describeBytes } from '../../../model/resources/quantity.ts';
import { capacityBytes, requestedBytes } from '../../../model/volumes/claims.ts';
import { isShared } from '../../../model/volumes/classes.ts';
import { copiesOf } from '../../../model/volumes/copies.ts';
import {
  chargeFor,
  type DiskAllocation,
  type DiskInventory,
  type DiskPool,
  diskAllocationOf,
  NO_DISKS,
  toDiskAllocation,
} from './inventory.ts';
import type { StorageIndex } from './storage-index.ts';

export interface PoolSpace extends DiskPool {
  /** For a whole disk, all of it or none. It can exceed `bytes` after a pool has shrunk. */
  used: number;
}

/** One node's pools and how much of each is taken. */
export interface NodeSpace {
  readonly node: string;
  readonly spdk: boolean;
  readonly pools: readonly Readonly<PoolSpace>[];
  /** By name, the bytes that each growing volume's pool lacks. At 0, the growth is included in `used`. */
  readonly growth: ReadonlyMap<string, number>;
  readonly agent?: Pick<DiskInventory, 'transfers' | 'replicates' | 'hasRestic' | 'lacks'>;
}

export function freeIn({ bytes, used }: PoolSpace): number {
  return Math.max(0, bytes - used);
}

/** The size that the volume's claim asks for, if that is larger and the class allows expansion. */
export function growthTarget(volume: PersistentVolume, storageIndex: StorageIndex): number | undefined {
  const claim = storageIndex.claimOf(volume);
  if (claim === undefined || claim.spec?.resources?.requests.storage === volume.spec?.capacity.storage)
    return undefined;
  const asked = requestedBytes(claim.spec);
  const storageClass = storageIndex.classNamed(claim.spec?.storageClassName ?? volume.spec?.storageClassName);
  return storageClass?.allowVolumeExpansion && asked > capacityBytes(volume) ? asked : undefined;
}

/** Computed from the allocations every time, so that no repeated or missed event can leave a total wrong. */
export function spaceOn(node: string, storageIndex: StorageIndex, reserved: Iterable<DiskAllocation>): NodeSpace {
  const inventory = storageIndex.inventories.get(node) ?? NO_DISKS;
  const pools = inventory.pools.map(
    ({ type, name, bytes, media }): PoolSpace => ({ type, name, bytes, media, used: 0 }),
  );
  const poolOf = (allocated: DiskAllocation): PoolSpace | undefined =>
    pools.find(({ type, name }) => name === allocated.pool && type === allocated.type);

  function charge(allocated: DiskAllocation | undefined): void {
    const pool = allocated?.node === node ? poolOf(allocated) : undefined;
    if (allocated && pool) pool.used = isShared(pool.type) ? pool.used + allocated.bytes : pool.bytes;
  }

  const growing: { name: string; allocated: DiskAllocation; target: number }[] = [];
  for (const volume of storageIndex.volumesOn(node)) {
    const allocated = diskAllocationOf(volume);
    const copies = copiesOf(volume.spec);
    charge(allocated);
    for (const { allocation } of copies) charge(allocation && toDiskAllocation(allocation));
    // A volume with copies grows on all their nodes or on none, so nothing is charged for it beforehand.
    const target = copies.length > 0 ? undefined : growthTarget(volume, storageIndex);
    if (allocated?.bytes && isShared(allocated.type) && target)
      growing.push({ name: metaOf(volume).name, allocated, target });
  }
  for (const { status } of storageIndex.snapshotsOn(node))
    charge(status?.allocation && toDiskAllocation(status.allocation));
  for (const allocated of reserved) charge(allocated);

  const growth = new Map<string, number>();
  for (const { name, allocated, target } of growing.sort((a, b) => (a.name < b.name ? -1 : 1))) {
    const pool = poolOf(allocated);
    const extra = chargeFor(allocated.type, target) - allocated.bytes;
    const lacking = Math.max(0, extra - (pool ? freeIn(pool) : 0));
    growth.set(name, lacking);
    if (pool && lacking === 0) pool.used += extra;
  }
  return { node, spdk: inventory.spdk, pools, growth, agent: inventory };
}

/** Such as "n1 is 3 GiB short in directory data", for each directory that cannot give what is wanted of it in all. */
export function shortagesOf(wanted: readonly DiskAllocation[], ledger: { spaceOn(node: string): NodeSpace }): string[] {
  const totals = new Map<string, DiskAllocation>();
  for (const each of wanted) {
    const id = `${each.node} ${each.pool}`;
    totals.set(id, { ...each, bytes: each.bytes + (totals.get(id)?.bytes ?? 0) });
  }
  return [...totals.values()].flatMap(({ node, type, pool: name, bytes }) => {
    const pool = ledger.spaceOn(node).pools.find((each) => each.type === type && each.name === name);
    const lacking = bytes - (pool ? freeIn(pool) : 0);
    return lacking > 0 ? [`${node} is ${describeBytes(lacking)} short in directory ${name}`] : [];
  });
}

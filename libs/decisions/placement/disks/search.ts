import { isShared, VOLUME_TYPES, type VolumeType } from '../../../model/volumes/classes.ts';
import type { PlacementStrategy } from '../pod.ts';
import { chargeOf, copiesNeeded, type DiskRequest, type VolumeNeed } from './request.ts';
import { freeIn, type NodeSpace, type PoolSpace } from './space.ts';

/** Packing volumes into groups is NP-hard, so the search on one node gives up after this many tries. */
export const SEARCH_TRIES_MAX = 10_000;

export type DiskReason =
  | 'InvalidClaim'
  | 'VolumeOnOtherNode'
  | 'SnapshotOnOtherNode'
  | 'SpdkMismatch'
  | 'NoVolumeGroup'
  | 'NoDirectory'
  | 'NoReplication'
  | 'NoRestic'
  | (typeof SHORTAGE_OF)[VolumeType];

export interface PoolChoice {
  readonly need: VolumeNeed;
  readonly pool: PoolSpace;
  /** The bytes that the volume takes from the pool, with its clone if it has one. */
  readonly bytes: number;
}

export interface Misfit {
  readonly fits: false;
  readonly reason: DiskReason;
  /** The type of the volume that did not fit. */
  readonly type?: VolumeType;
  /** The search was cut short, so a placement may exist. */
  readonly gaveUp?: boolean;
}

export type DiskFit = { readonly fits: true; readonly choices: readonly PoolChoice[] } | Misfit;

export const SHORTAGE_OF = {
  LVM: 'InsufficientLVM',
  Directory: 'InsufficientDirectory',
  MountPoint: 'InsufficientMountPoints',
  Device: 'InsufficientDevices',
} as const;

const byName = (a: { name: string }, b: { name: string }): number => Number(a.name > b.name) - Number(a.name < b.name);

const isReplicated = (need: VolumeNeed): boolean => copiesNeeded(need) > 1;

/** Volumes that name a pool first, then the largest first. */
export function inPackingOrder(needs: readonly VolumeNeed[]): VolumeNeed[] {
  return needs.toSorted(
    (a, b) => Number(a.pool === '') - Number(b.pool === '') || chargeOf(b) - chargeOf(a) || byName(a, b),
  );
}

/** Depth first, undoing a choice at a dead end, so it finds a packing whenever there is one. */
function pack(
  type: VolumeType,
  needs: readonly VolumeNeed[],
  pools: readonly PoolSpace[],
  strategy: PlacementStrategy,
): DiskFit {
  if (!needs.every(({ pool }) => pools.some(({ name }) => pool === '' || pool === name))) {
    return { fits: false, reason: type === 'LVM' ? 'NoVolumeGroup' : 'NoDirectory', type };
  }
  const ordered = inPackingOrder(needs);
  const bins = pools.map((pool) => ({ pool, free: freeIn(pool) }));
  const direction = strategy === 'binpack' ? 1 : -1;
  const choices: PoolChoice[] = [];
  let tries = 0;

  function placeFrom(index: number): boolean {
    const need = ordered[index];
    if (need === undefined) return true;
    const bytes = chargeOf(need);
    const largeEnough = bins.filter(({ pool, free }) => free >= bytes && (need.pool === '' || need.pool === pool.name));
    let tried = -1;
    for (const bin of largeEnough.sort((a, b) => direction * (a.free - b.free))) {
      // The remaining volumes name no pool, so pools with equal free space are interchangeable.
      if (bin.free === tried) continue;
      if (++tries > SEARCH_TRIES_MAX) return false;
      tried = bin.free;
      bin.free -= bytes;
      choices[index] = { need, pool: bin.pool, bytes };
      if (placeFrom(index + 1)) return true;
      bin.free += bytes;
    }
    return false;
  }

  const wanted = needs.reduce((sum, need) => sum + chargeOf(need), 0);
  if (wanted <= bins.reduce((sum, { free }) => sum + free, 0) && placeFrom(0)) return { fits: true, choices };
  return { fits: false, reason: SHORTAGE_OF[type], type, gaveUp: tries > SEARCH_TRIES_MAX };
}

/** A fast path for the single volume that most pods have. It chooses what `pack` would. */
function packOne(need: VolumeNeed, pools: readonly PoolSpace[], strategy: PlacementStrategy): DiskFit | undefined {
  const bytes = chargeOf(need);
  const direction = strategy === 'binpack' ? 1 : -1;
  let best: PoolSpace | undefined;
  for (const pool of pools) {
    if (pool.type !== need.type || freeIn(pool) < bytes || (need.pool !== '' && need.pool !== pool.name)) continue;
    if (best === undefined || direction * (freeIn(pool) - freeIn(best)) < 0) best = pool;
  }
  return best && { fits: true, choices: [{ need, pool: best, bytes }] };
}

/** Smallest claim first, each on the smallest disk that holds it. No other order serves more of them. */
export function matchDisks(needs: readonly VolumeNeed[], pools: readonly PoolSpace[]): PoolChoice[] {
  const free = pools.filter(({ used }) => used === 0).sort((a, b) => a.bytes - b.bytes);
  return needs
    .toSorted((a, b) => a.bytes - b.bytes || byName(a, b))
    .flatMap((need) => {
      const index = free.findIndex(({ bytes, media }) => bytes >= need.bytes && (media === need.media || !need.media));
      return index < 0 ? [] : free.splice(index, 1).map((pool) => ({ need, pool, bytes: pool.bytes }));
    });
}

/** Chooses a pool on one node for each new volume of a pod. Filtering, scoring and reserving all use this search. */
export function fitDisks(request: DiskRequest, space: NodeSpace, strategy: PlacementStrategy): DiskFit {
  const { fault, needs, inPlace, volumeNodes } = request;
  if (fault) return { fits: false, reason: 'InvalidClaim' };
  if (volumeNodes.some((node) => node !== space.node)) return { fits: false, reason: 'VolumeOnOtherNode' };
  if (inPlace.some(({ node }) => node !== space.node)) return { fits: false, reason: 'SnapshotOnOtherNode' };
  const mismatched = ({ spdk }: VolumeNeed): boolean => spdk !== space.spdk;
  if (needs.some(mismatched) || inPlace.some(mismatched)) return { fits: false, reason: 'SpdkMismatch' };
  if (!space.agent?.replicates && needs.some(isReplicated)) return { fits: false, reason: 'NoReplication' };
  if (request.needsRestic && !space.agent?.hasRestic) return { fits: false, reason: 'NoRestic' };

  const [first] = needs;
  const quick = first && needs.length === 1 && isShared(first.type) && packOne(first, space.pools, strategy);
  if (quick) return quick;

  const choices: PoolChoice[] = [];
  for (const type of VOLUME_TYPES) {
    const wanted = needs.filter((need) => need.type === type);
    if (wanted.length === 0) continue;
    const pools = space.pools.filter((pool) => pool.type === type);
    const fit: DiskFit = isShared(type)
      ? pack(type, wanted, pools, strategy)
      : { fits: true, choices: matchDisks(wanted, pools) };
    if (!fit.fits) return fit;
    if (fit.choices.length < wanted.length) return { fits: false, reason: SHORTAGE_OF[type], type };
    choices.push(...fit.choices);
  }
  return { fits: true, choices };
}

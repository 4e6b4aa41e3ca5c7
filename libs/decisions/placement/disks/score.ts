import { BerthError } from '../../../basics/errors/berth-error.ts';
import { isShared } from '../../../model/volumes/classes.ts';
import type { PlacementStrategy } from '../pod.ts';
import type { DiskRequest } from './request.ts';
import type { PoolChoice } from './search.ts';
import type { NodeSpace, PoolSpace } from './space.ts';

const TOP = 10;
const WHOLE_DISKS = ['MountPoint', 'Device'] as const;
const WEIGHT = /^(MountPoint|Device|LVM|Quota)(?:=(\d|10))?$/;
const BARE_WEIGHT = 5;

/** By disk type, the points (0 to 10) for a node that has no free disk of that type, if the pod needs none. */
export type DiskAntiAffinity = Readonly<Partial<Record<string, number>>>;

export interface DiskPolicy {
  readonly strategy: PlacementStrategy;
  readonly antiAffinity: DiskAntiAffinity;
}

/** The raw score is their sum. */
export interface DiskScore {
  /** 0 to 30: how full the chosen pools would be under binpack, or how empty under spread. */
  readonly capacity: number;
  /** 0 to 10: how few whole disks would be left over. */
  readonly count: number;
  readonly antiAffinity: number;
}

type Fraction = readonly [numerator: number, denominator: number];

/** Reads "MountPoint=5,Device". LVM and Quota are accepted, as open-local does, and earn nothing. */
export function parseAntiAffinity(text: string): DiskAntiAffinity {
  const weights = (text === '' ? [] : text.split(',')).map((item) => {
    const [, type, weight = BARE_WEIGHT] = WEIGHT.exec(item) ?? [];
    if (type !== undefined) return [type, Number(weight)];
    throw new BerthError(
      'InvalidArgument',
      `expected MountPoint or Device, with a weight from =0 to =10, got ${JSON.stringify(item)}`,
    );
  });
  return Object.fromEntries(weights);
}

/** Ten times the mean, rounded down. It is computed exactly when floating point comes too close to a whole number. */
function tenths(fractions: readonly Fraction[]): number {
  if (fractions.length === 0) return 0;
  const rough = (TOP * fractions.reduce((sum, [above, below]) => sum + above / below, 0)) / fractions.length;
  if (Math.abs(rough - Math.round(rough)) > 1e-6) return Math.floor(rough);
  let [above, below] = [0n, 1n];
  for (const [a, b] of fractions) [above, below] = [above * BigInt(b) + BigInt(a) * below, below * BigInt(b)];
  return Number((BigInt(TOP) * above) / (below * BigInt(fractions.length)));
}

function sharedTerm(choices: readonly PoolChoice[], strategy: PlacementStrategy): number {
  const used = new Map<PoolSpace, number>();
  for (const { pool, bytes } of choices) if (isShared(pool.type)) used.set(pool, (used.get(pool) ?? pool.used) + bytes);
  return tenths(Array.from(used, ([{ bytes }, after]) => [strategy === 'binpack' ? after : bytes - after, bytes]));
}

/** Scores a node on which the request fits with these choices. */
export function scoreDisks(
  request: DiskRequest,
  space: NodeSpace,
  choices: readonly PoolChoice[],
  policy: DiskPolicy,
): DiskScore {
  if (!request.hasVolumes && !Object.values(policy.antiAffinity).some(Boolean))
    return { capacity: 0, count: 0, antiAffinity: 0 };
  // Nodes with storage are kept for the pods that need it.
  let capacity = choices.length === 0 && space.pools.length === 0 ? TOP : sharedTerm(choices, policy.strategy);
  let scarcity = 0;
  const earned: number[] = [];
  for (const type of WHOLE_DISKS) {
    const taken = choices.filter(({ pool }) => pool.type === type);
    const weight = policy.antiAffinity[type] ?? 0;
    if (taken.length === 0 && weight === 0) continue;
    const free = space.pools.filter((pool) => pool.type === type && pool.used === 0).length;
    capacity += tenths(taken.map(({ need, pool }) => [need.bytes, pool.bytes]));
    if (free > 0) scarcity += Math.floor((TOP * taken.length) / free);
    else earned.push(weight);
  }
  const antiAffinity = earned.length === 0 ? 0 : Math.floor(earned.reduce((sum, each) => sum + each) / earned.length);
  return { capacity, count: Math.floor(scarcity / 2), antiAffinity };
}

export function rawScore({ capacity, count, antiAffinity }: DiskScore): number {
  return capacity + count + antiAffinity;
}

/** Raw scores brought into kube-scheduler's range of 0 to 10. */
export function scaleScores(raw: readonly number[]): number[] {
  const top = raw.reduce((most, each) => Math.max(most, each), TOP);
  return raw.map((each) => Math.floor((TOP * each) / top));
}

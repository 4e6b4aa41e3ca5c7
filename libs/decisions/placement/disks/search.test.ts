import fc from 'fast-check';
import { expect, test } from 'vitest';
import { GIB } from './disks.fixture.ts';
import { explainMisfit } from './explain-misfit.ts';
import { requestFor, type VolumeNeed } from './request.ts';
import { fitDisks } from './search.ts';
import type { NodeSpace, PoolSpace } from './space.ts';

const SEEDED = { seed: 20_260_104, numRuns: 1_500 };
const type = fc.constantFrom('LVM', 'LVM', 'LVM', 'Device');
const media = fc.constantFrom('ssd', 'hdd');
const strategy = fc.constantFrom('binpack', 'spread');
const gib = (max: number) => fc.integer({ min: 1, max }).map((count) => count * GIB);

const spaceOf = (pools: PoolSpace[]): NodeSpace => ({ node: 'n1', spdk: false, growth: new Map(), pools });

const spaces = fc
  .array(fc.record({ type, media, bytes: gib(12), used: fc.constantFrom(0, 0, 0, 2 * GIB) }), {
    minLength: 2,
    maxLength: 6,
  })
  .map((pools) =>
    spaceOf(
      pools.map((pool, index) => ({
        ...pool,
        name: `p${index}`,
        used: pool.type === 'Device' && pool.used ? pool.bytes : pool.used,
      })),
    ),
  );

const needs = fc
  .array(fc.record({ type, media, bytes: gib(6), pool: fc.constantFrom('', '', '', '', '', 'p0') }), { maxLength: 5 })
  .map((all) =>
    all.map((need, index) => ({
      ...need,
      id: `${index}`,
      name: `${index}`,
      spdk: false,
      pool: need.type === 'LVM' ? need.pool : '',
    })),
  );

function isLegal(pairs: { need: VolumeNeed; pool: PoolSpace }[]): boolean {
  return pairs.every(({ need, pool }) => {
    const sharing = pairs.filter((each) => each.pool === pool);
    if (need.type !== pool.type) return false;
    if (pool.type === 'Device')
      return sharing.length === 1 && pool.used === 0 && need.media === pool.media && need.bytes <= pool.bytes;
    return (
      [pool.name, ''].includes(need.pool) &&
      sharing.reduce((sum, each) => sum + each.need.bytes, pool.used) <= pool.bytes
    );
  });
}

function bruteForce([need, ...rest]: VolumeNeed[], pools: readonly PoolSpace[], pairs = []): boolean {
  if (!isLegal(pairs)) return false;
  return need === undefined || pools.some((pool) => bruteForce(rest, pools, [...pairs, { need, pool }]));
}

test('the search finds a placement exactly when trying every one would, and a legal one', () => {
  const outcomes = { true: 0, false: 0 };
  fc.assert(
    fc.property(spaces, needs, strategy, (space, wanted, chosen) => {
      const fit = fitDisks(requestFor(...wanted), space, chosen);
      expect(fit.fits).toBe(bruteForce(wanted, space.pools));
      if (fit.fits) expect([fit.choices.length, isLegal(fit.choices)]).toEqual([wanted.length, true]);
      if (wanted.length > 2) outcomes[String(fit.fits)]++;
    }),
    SEEDED,
  );
  expect(Math.min(outcomes.true, outcomes.false)).toBeGreaterThan(50);
});

test('a claim lowered as advised fits', () => {
  const space = spaceOf([{ type: 'LVM', name: 'p', media: '', bytes: 700 * GIB + 12_345, used: 0 }]);
  const request = (bytes: number) =>
    requestFor({ id: 'a', name: 'a', type: 'LVM', bytes, pool: '', media: '', spdk: false });
  const failure = explainMisfit(request(900 * GIB), space, fitDisks(request(900 * GIB), space, 'spread'));
  expect(failure).toMatchObject({
    detail: 'is 200 GiB short in volume group p',
    remedy: 'lower the storage request to 700Gi',
  });
  expect(fitDisks(request(700 * GIB), space, 'spread').fits).toBe(true);
});

test('a packing too hard to decide is given up, and the reason says so', () => {
  const pools = Array.from({ length: 12 }, (_, index) => ({
    type: 'LVM',
    name: `p${index}`,
    media: '',
    bytes: (190 + index) * GIB,
    used: 0,
  }));
  const request = requestFor(
    ...Array.from({ length: 13 }, (_, index) => ({
      id: `${index}`,
      name: `${index}`,
      type: 'LVM',
      bytes: (110 + index) * GIB,
      pool: '',
      media: '',
      spdk: false,
    })),
  );
  const fit = fitDisks(request, spaceOf(pools), 'binpack');
  expect(fit).toMatchObject({ fits: false, reason: 'InsufficientLVM', gaveUp: true });
  expect(explainMisfit(request, spaceOf(pools), fit).detail).toContain('10000 steps');
});

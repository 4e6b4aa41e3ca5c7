import fc from 'fast-check';
import { expect, test } from 'vitest';
import { ordinalOf } from './new-pod.ts';
import { availableIn, luck, type Pod, replica, revisionsIn, settle, stopAll, UNREADY } from './plans.fixture.ts';
import { planStatefulSet, type StatefulSetGoal } from './stateful-set-plan.ts';

const seeded = { seed: 11, numRuns: 200 };
const shapes = fc.record({
  desired: fc.integer({ min: 1, max: 8 }),
  maxUnavailable: fc.integer({ min: 1, max: 3 }),
  ordered: fc.boolean(),
});
const base = { revision: 'v1', currentRevision: 'v1', partition: 0 };
const running = (count: number) => Array.from({ length: count }, (_, index) => replica(`db-${index}`, 'v1'));

function run(pods: Pod[], goal: StatefulSetGoal, picks: number[], check = () => {}): void {
  settle(pods, picks, () => {
    const { start, stop } = planStatefulSet(pods, goal);
    stopAll(stop);
    for (const { index, revision } of start) pods.push(replica(`db-${index}`, revision, UNREADY));
    expect(new Set(pods.map(({ name }) => name)).size).toBe(pods.length);
    check();
    return start.length + stop.length > 0;
  });
}

test('an update keeps within maxUnavailable, and leaves the pods below the partition alone', () => {
  const property = fc.property(shapes, luck, fc.nat(4), (shape, picks, partition) => {
    const pods = running(shape.desired);
    run(pods, { ...base, ...shape, revision: 'v2', partition }, picks, () => {
      expect(availableIn(pods)).toBeGreaterThanOrEqual(shape.desired - shape.maxUnavailable);
    });
    expect(availableIn(pods)).toBe(shape.desired);
    for (const { name, revision } of pods) expect(revision).toBe(ordinalOf(name) < partition ? 'v1' : 'v2');
  });
  fc.assert(property, seeded);
});

test('going back replaces the broken replicas unaided, and touches no other', () => {
  const property = fc.property(shapes, luck, (shape, picks) => {
    const pods = running(shape.desired);
    run(pods, { ...base, ...shape, revision: 'bad' }, picks);
    const untouched = pods.filter(({ revision }) => revision === 'v1');
    expect(untouched).toHaveLength(Math.max(0, shape.desired - shape.maxUnavailable));
    run(pods, { ...base, ...shape }, picks);
    expect(revisionsIn(pods)).toEqual(Array(shape.desired).fill('v1'));
    expect(untouched.filter((pod) => pod.stopping)).toEqual([]);
  });
  fc.assert(property, seeded);
});

test('a first revision that never got ready is mended by the next', () => {
  const property = fc.property(shapes, luck, (shape, picks) => {
    const pods: Pod[] = [];
    run(pods, { ...base, ...shape, revision: 'bad', currentRevision: 'bad' }, picks);
    run(pods, { ...base, ...shape, revision: 'v2', currentRevision: 'bad' }, picks);
    expect(revisionsIn(pods)).toEqual(Array(shape.desired).fill('v2'));
  });
  fc.assert(property, seeded);
});

test('in order, pods start upward and stop downward, one at a time', () => {
  const property = fc.property(fc.nat(6), fc.nat(6), luck, (from, desired, picks) => {
    const pods = running(from);
    run(pods, { ...base, desired, maxUnavailable: 1, ordered: true }, picks, () => {
      expect(pods.map(({ name }) => ordinalOf(name))).toEqual([...pods.keys()]);
      expect(availableIn(pods.slice(0, -1))).toBe(Math.max(0, pods.length - 1));
    });
    expect(pods).toHaveLength(desired);
  });
  fc.assert(property, seeded);
});

test('a replica that is briefly down is not handed to a revision that is failing', () => {
  const pods = [replica('db-0', 'v1', UNREADY), replica('db-1', 'v1'), replica('db-2', 'bad', UNREADY)];
  const goal = { ...base, revision: 'bad', desired: 3, maxUnavailable: 1, ordered: true };
  expect(planStatefulSet(pods, goal)).toEqual({ start: [], stop: [] });
});

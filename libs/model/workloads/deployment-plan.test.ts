import fc from 'fast-check';
import { expect, test } from 'vitest';
import { type DeploymentGoal, planDeployment } from './deployment-plan.ts';
import { availableIn, luck, type Pod, replica, revisionsIn, settle, stopAll, UNREADY } from './plans.fixture.ts';

const seeded = { seed: 7, numRuns: 200 };
const shapes = fc
  .record({ desired: fc.integer({ min: 1, max: 12 }), maxSurge: fc.nat(4), maxUnavailable: fc.nat(4) })
  .filter(({ maxSurge, maxUnavailable }) => maxSurge + maxUnavailable > 0);
const running = (count: number, revision: string) =>
  Array.from({ length: count }, (_, index) => replica(`${revision}-${index}`, revision));

let made = 0;
function take(pods: Pod[], goal: DeploymentGoal): boolean {
  const { startUpdated, startPrevious, stop } = planDeployment(pods, goal);
  stopAll(stop);
  const revisions = [...Array(startUpdated).fill(goal.revision), ...Array(startPrevious).fill('v1')];
  for (const revision of revisions) pods.push(replica(`p${made++}`, revision, UNREADY));
  return stop.length + revisions.length > 0;
}

function rollOut(pods: Pod[], goal: DeploymentGoal, picks: number[]): void {
  settle(pods, picks, () => {
    const acted = take(pods, goal);
    expect(pods.length).toBeLessThanOrEqual(goal.desired + goal.maxSurge);
    expect(availableIn(pods)).toBeGreaterThanOrEqual(goal.desired - goal.maxUnavailable);
    return acted;
  });
}

test('a rollout never leaves its bounds, and ends with every pod updated', () => {
  const property = fc.property(shapes, luck, (shape, picks) => {
    const pods = running(shape.desired, 'v1');
    rollOut(pods, { ...shape, revision: 'v2', updated: shape.desired, recreate: false }, picks);
    expect(revisionsIn(pods)).toEqual(Array(shape.desired).fill('v2'));
  });
  fc.assert(property, seeded);
});

test('a revision that never gets ready stalls within the bounds, and going back or on keeps to them', () => {
  const property = fc.property(shapes, luck, fc.constantFrom('v1', 'v2'), (shape, picks, cure) => {
    const pods = running(shape.desired, 'v1');
    const goal = { ...shape, updated: shape.desired, recreate: false };
    rollOut(pods, { ...goal, revision: 'bad' }, picks);
    expect(revisionsIn(pods)).toContain('bad');
    rollOut(pods, { ...goal, revision: cure }, picks);
    expect(revisionsIn(pods)).toEqual(Array(shape.desired).fill(cure));
  });
  fc.assert(property, seeded);
});

test('a limit holds an update at that many pods, and a pod lost meanwhile returns on its own revision', () => {
  const property = fc.property(shapes, luck, fc.nat(), fc.nat(), (shape, picks, limit, victim) => {
    const pods = running(shape.desired, 'v1');
    const goal = { ...shape, revision: 'v2', updated: limit % (shape.desired + 1), recreate: false };
    const mixed = [...Array(shape.desired - goal.updated).fill('v1'), ...Array(goal.updated).fill('v2')];
    rollOut(pods, goal, picks);
    expect(revisionsIn(pods)).toEqual(mixed);
    pods.splice(victim % pods.length, 1);
    settle(pods, picks, () => take(pods, goal));
    expect(revisionsIn(pods)).toEqual(mixed);
  });
  fc.assert(property, seeded);
});

test('from any mix of pods it ends at the desired number, and stops no available pod that is needed', () => {
  const mix = fc.array(fc.tuple(fc.constantFrom('v1', 'v2', 'bad'), fc.boolean()), { maxLength: 20 });
  const property = fc.property(shapes, luck, mix, (shape, picks, found) => {
    const pods = found.map(([revision, up], index) =>
      replica(`${index}`, revision, up && revision !== 'bad' ? {} : UNREADY),
    );
    settle(pods, picks, () => {
      const floor = Math.min(availableIn(pods), shape.desired - shape.maxUnavailable);
      const acted = take(pods, { ...shape, revision: 'v2', updated: shape.desired, recreate: false });
      expect(availableIn(pods)).toBeGreaterThanOrEqual(floor);
      return acted;
    });
    expect(revisionsIn(pods)).toEqual(Array(shape.desired).fill('v2'));
  });
  fc.assert(property, seeded);
});

test('Recreate never runs two revisions at once', () => {
  const property = fc.property(shapes, luck, ({ desired }, picks) => {
    const pods = running(desired, 'v1');
    settle(pods, picks, () => {
      const acted = take(pods, {
        desired,
        maxSurge: 0,
        maxUnavailable: 0,
        revision: 'v2',
        updated: desired,
        recreate: true,
      });
      expect(new Set(revisionsIn(pods)).size).toBe(1);
      return acted;
    });
    expect(revisionsIn(pods)).toEqual(Array(desired).fill('v2'));
  });
  fc.assert(property, seeded);
});

test('scaling down gives up unplaced pods first, then those not ready', () => {
  const pods = [replica('a', 'v1'), replica('b', 'v1', UNREADY), replica('c', 'v1', { ...UNREADY, node: '' })];
  const { stop } = planDeployment(pods, {
    desired: 1,
    maxSurge: 1,
    maxUnavailable: 0,
    revision: 'v1',
    updated: 1,
    recreate: false,
  });
  expect(stop.map(({ name }) => name)).toEqual(['c', 'b']);
});

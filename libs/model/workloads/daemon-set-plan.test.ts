import fc from 'fast-check';
import { expect, test } from 'vitest';
import { type DaemonSetGoal, planDaemonSet } from './daemon-set-plan.ts';
import { luck, type Pod, replica, revisionsIn, settle, stopAll, UNREADY } from './plans.fixture.ts';

const bounds = fc
  .record({ maxSurge: fc.nat(3), maxUnavailable: fc.nat(3) })
  .filter(({ maxSurge, maxUnavailable }) => maxSurge + maxUnavailable > 0);

function rollOut(pods: Pod[], nodes: string[], goal: DaemonSetGoal, picks: number[]): void {
  const byNode = () => new Map(nodes.map((node) => [node, pods.filter((pod) => pod.node === node)]));
  settle(pods, picks, () => {
    const { start, stop } = planDaemonSet(byNode(), goal);
    stopAll(stop);
    for (const node of start) pods.push(replica(`${goal.revision}-${node}`, goal.revision, { ...UNREADY, node }));
    const held = [...byNode().values()];
    expect(held.filter((each) => !each.some((pod) => pod.available)).length).toBeLessThanOrEqual(goal.maxUnavailable);
    expect(pods.length).toBeLessThanOrEqual(nodes.length + goal.maxSurge);
    return start.length + stop.length > 0;
  });
}

test('an update, a failed one and the way back all keep to the bounds, and end with one pod a node', () => {
  const histories = fc.constantFrom(['v2'], ['bad', 'v1'], ['bad', 'v2']);
  const property = fc.property(
    fc.integer({ min: 1, max: 8 }),
    bounds,
    histories,
    luck,
    (size, bound, history, picks) => {
      const nodes = Array.from({ length: size }, (_, index) => `n${index}`);
      const pods = nodes.map((node) => replica(`v1-${node}`, 'v1', { node }));
      for (const revision of history) rollOut(pods, nodes, { ...bound, revision }, picks);
      expect(revisionsIn(pods)).toEqual(Array(size).fill(history.at(-1)));
      expect(pods.map(({ node }) => node).sort()).toEqual(nodes);
    },
  );
  fc.assert(property, { seed: 13, numRuns: 300 });
});

test('OnDelete replaces nothing, but fills an empty node', () => {
  const podsByNode = new Map([
    ['a', [replica('p', 'v1', UNREADY)]],
    ['b', []],
  ]);
  expect(planDaemonSet(podsByNode, { revision: 'v2', maxSurge: 0, maxUnavailable: 0 })).toEqual({
    start: ['b'],
    stop: [],
  });
});

import { expect, test } from 'vitest';
import { estimatePause } from './pause-estimate.ts';

test.each([
  ['only the first pass, however quick', [0.1], 'copy again', 0],
  ['a quick second pass', [40, 0.5], 'stop the pods', 0.5],
  ['passes that fit and still get quicker', [400, 20], 'copy again', 20],
  ['passes that fit and have levelled off', [400, 20, 19], 'stop the pods', 19],
  ['a pass that fits, but was slower than the one before', [400, 25, 50], 'copy again', 100],
  ['passes that are too long and still get quicker', [900, 500, 250, 120], 'copy again', 120],
  ['one slow pass among quick ones', [240, 5, 190], 'copy again', 380],
  ['a pod that writes as fast as it is copied', [240, 190, 185, 190], 'give up', 195.136],
  ['passes that never settle', Array.from({ length: 30 }, (_, index) => (index % 2 ? 100 : 50)), 'give up', 200],
])('%s', (_, seconds, next, estimate) => {
  const passesMs = seconds.map((each) => each * 1000);
  expect(estimatePause(passesMs, 60_000)).toEqual({ next, estimateMs: Math.round(estimate * 1000) });
});

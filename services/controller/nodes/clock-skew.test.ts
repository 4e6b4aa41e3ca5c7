import { expect, test } from 'vitest';
import { createSkewWatch } from './clock-skew.ts';

const HOUR_MS = 3_600_000;

test('a skew that lasts is named once, and again if it comes back', () => {
  const { observe } = createSkewWatch(20);
  const warnings = (aheadMs: number, ...times: number[]) =>
    times.flatMap((nowMs) => observe('n1', aheadMs, nowMs) ?? []);
  expect(warnings(-HOUR_MS, 0, 10, 20, 30, 90)).toEqual([expect.stringContaining('3600 s behind')]);
  expect(warnings(500, 100, 200)).toEqual([]);
  expect(warnings(24 * HOUR_MS, 300, 320)).toEqual([expect.stringContaining('86400 s ahead')]);
});

test('a backlog of old offers is no skew', () => {
  const { observe } = createSkewWatch(20);
  const heard = [observe('n1', -HOUR_MS, 0), observe('n1', -HOUR_MS / 2, 1), observe('n1', 0, 2), observe('n1', 0, 50)];
  expect(heard.filter(Boolean)).toEqual([]);
});

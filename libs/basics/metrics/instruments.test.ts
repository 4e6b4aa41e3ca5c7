import { expect, test } from 'vitest';
import { counter, gauge, histogram, SERIES_MAX } from './instruments.ts';

test('a counter with too many label values stops growing, and loses no count', () => {
  const calls = counter('calls_total', ['who'], '');
  for (let who = 0; who < SERIES_MAX + 50; who++) calls.add(1, `${who}`);
  calls.add(1, '0');
  expect(calls.samples()).toHaveLength(SERIES_MAX + 1);
  expect(calls.samples()[0]).toEqual({ labels: { who: '0' }, value: 2 });
  expect(calls.samples().at(-1)).toEqual({ labels: { who: 'other' }, value: 50 });
});

test('a gauge is read only at a scrape, and only while its owner lasts', () => {
  const depth = gauge('depth', ['queue'], '');
  const term = new AbortController();
  let reads = 0;
  depth.report(term.signal, () => [[++reads, 'a']]);
  depth.report(new AbortController().signal, () => [[10, 'a']]);
  expect(reads).toBe(0);
  expect(depth.samples()).toEqual([{ labels: { queue: 'a' }, value: 11 }]);
  term.abort();
  expect(depth.samples()).toEqual([{ labels: { queue: 'a' }, value: 10 }]);
});

test("a histogram's buckets count everything up to their bound", () => {
  const seconds = histogram('seconds', [], '');
  for (const value of [0.25, 0.5, 60]) seconds.observe(value);
  const found = Object.fromEntries(seconds.samples().map((each) => [each.labels.le ?? each.metricName, each.value]));
  expect(found).toMatchObject({ 0.1: 0, 0.25: 1, 1: 2, 10: 2, '+Inf': 3, seconds_sum: 60.75, seconds_count: 3 });
});

import { expect, test } from 'vitest';
import { PolledGauge } from './polled-gauge.ts';

const config = { name: 'depth', help: 'Depth.', registers: [] };

test('a gauge is read only at a scrape, and only while its owner lasts', async () => {
  const depth = new PolledGauge<['queue']>({ ...config, labelNames: ['queue'] });
  const term = new AbortController();
  let reads = 0;
  depth.report(term.signal, () => [[++reads, 'a']]);
  depth.report(new AbortController().signal, () => [[10, 'a']]);
  expect(reads).toBe(0);
  expect((await depth.get()).values).toEqual([{ labels: { queue: 'a' }, value: 11 }]);
  term.abort();
  expect((await depth.get()).values).toEqual([{ labels: { queue: 'a' }, value: 10 }]);
});

test('a gauge without labels has no sample, rather than zero, until it has a source', async () => {
  const earliest = new PolledGauge<[]>(config, Math.min);
  expect((await earliest.get()).values).toEqual([]);
  earliest.report(new AbortController().signal, () => [[7], [3], [5]]);
  expect((await earliest.get()).values).toEqual([{ labels: {}, value: 3 }]);
});

import { expect, test } from 'vitest';
import { createPager } from './pages.ts';

/** A range of values of these sizes, which like etcd gives up on an answer that is too large to send in time. */
function rangeOf(sizes: number[], answerMaxBytes = Infinity) {
  const zeros = Buffer.alloc(2 ** 20);
  const all = sizes.map((size, index) => ({ key: Buffer.from(`${1e6 + index}`), value: zeros.subarray(0, size) }));
  const limits: number[] = [];
  const pages = createPager(async (from, limit) => {
    limits.push(limit);
    const start = all.findIndex(({ key }) => key.compare(from) >= 0);
    const kvs = all.slice(start, start + limit);
    if (kvs.reduce((sum, { value }) => sum + value.length, 0) > answerMaxBytes) throw new Error('deadline exceeded');
    return { kvs, more: start + limit < all.length };
  });
  async function readsAll() {
    const found = [];
    for await (const page of pages(Buffer.of(0))) found.push(page);
    const pairs = found.flat();
    return pairs.length === all.length && pairs.every((pair, index) => pair === all[index]);
  }
  return { limits, readsAll };
}

test('small values come in few pages, each key once and in order', async () => {
  const { limits, readsAll } = rangeOf(Array(70_000).fill(200));
  expect(await readsAll()).toBe(true);
  expect(limits).toEqual([2_000, 32_000, 32_000, 32_000]);
});

test('large values that follow small ones are reached after a few failed readings', async () => {
  const { readsAll } = rangeOf([...Array(5_000).fill(200), ...Array(1_000).fill(2 ** 20)], 200 * 2 ** 20);
  const outcomes = [];
  while (outcomes.length < 6 && outcomes.at(-1) !== true) outcomes.push(await readsAll().catch(() => 'failed'));
  expect(outcomes).toEqual(['failed', 'failed', 'failed', 'failed', true]);
});

import { expect, test } from 'vitest';
import { loadCollections } from './collections.ts';

test.each([3, 3_000])('a list is in order and up to date after %i changes since the last one', async (count) => {
  const collections = await loadCollections([], { publish() {} }, { term: 1n, revision: 0n });
  const keys = () =>
    collections
      .list({ collection: 'things', prefix: '', labelSelector: '', after: '', limit: count })
      .entries.map(({ key }) => key);
  const entry = (key: string, revision: number, deleted = false) => ({
    key,
    revision: BigInt(revision),
    value: new Uint8Array(),
    labels: {},
    deleted,
  });
  collections.append('things', [entry('gone', 1)]);
  expect(keys()).toEqual(['gone']);
  const added = Array.from({ length: count }, (_, index) => `k${count - index}`);
  for (const [index, key] of added.entries()) collections.append('things', [entry(key, 2 + index)]);
  collections.append('things', [entry('gone', 2 + count, true)]);
  expect(keys()).toEqual(added.toSorted());
});

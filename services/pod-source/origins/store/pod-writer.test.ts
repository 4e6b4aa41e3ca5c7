import { expect, test } from 'vitest';
import { put } from '../../../../libs/transport/store/operations.ts';
import { startTestServices } from '../../../../test/support/services.ts';
import { createPodWriter } from './pod-writer.ts';

test('only the try that lands has its events recorded', async () => {
  const { store } = await startTestServices();
  const recorded = [];
  const term = { signal: new AbortController().signal };
  const writer = createPodWriter(term, { store, followers: new Map(), record: (notice) => recorded.push(notice) });
  const write = (key, ifRevision) => [put({ collection: 'things', key, ifRevision }, Buffer.of(1))];
  const tries = { lands: [write('a', 7n), write('a', 7n), write('a', 0n)], 'is moot': [write('b', 7n), []] };
  await writer.change(Object.keys(tries), (key) => ({ writes: tries[key].shift(), notices: [key] }));
  expect(recorded).toEqual(['lands']);
});

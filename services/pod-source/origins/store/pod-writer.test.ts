import { expect, test } from 'vitest';
import { put } from '../../../../libs/transport/store/operations.ts';
import { startTestServices } from '../../../../test/support/services.ts';
import { createPodWriter } from './pod-writer.ts';

test('only the try that lands has its events recorded', async () => {
  const { store } = await startTestServices();
  const recorded = [];
  const term = { signal: new AbortController().signal };
  const writer = createPodWriter(term, { store, followers: new Map(), record: (event) => recorded.push(event) });
  const write = (key, ifRevision) => [put({ collection: 'things', key, ifRevision }, Buffer.of(1))];
  const tries = { lands: [write('a', 7n), write('a', 7n), write('a', 0n)], 'is moot': [write('b', 7n), []] };
  await writer.update(Object.keys(tries), (key) => ({ writes: tries[key].shift(), events: [key] }));
  expect(recorded).toEqual(['lands']);
});

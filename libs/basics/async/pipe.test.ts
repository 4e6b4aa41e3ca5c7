import { expect, test } from 'vitest';
import { createPipe } from './pipe.ts';

test('a sender waits for the reader, who gets what was sent before the error', async () => {
  const pipe = createPipe<number>(new AbortController().signal);
  const taken: number[] = [];
  for (const item of [1, 2]) void pipe.send(item).then(() => taken.push(item));
  pipe.end(new Error('broken'));
  const reader = pipe[Symbol.asyncIterator]();

  expect((await reader.next()).value).toBe(1);
  await new Promise(setImmediate);
  expect(taken).toEqual([1]);
  expect((await reader.next()).value).toBe(2);
  await expect(reader.next()).rejects.toThrow('broken');
});

test('an abort frees both a waiting sender and a waiting reader', async () => {
  const stop = new AbortController();
  const sending = createPipe<number>(stop.signal).send(1);
  const reading = createPipe<number>(stop.signal)[Symbol.asyncIterator]().next();
  stop.abort();
  expect(await Promise.all([sending, reading])).toEqual([undefined, { done: true, value: undefined }]);
});

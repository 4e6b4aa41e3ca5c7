import { PassThrough } from 'node:stream';
import { expect, test } from 'vitest';
import { readEvents } from './images.ts';

test("a pull's events are read across chunks, and its own error ends the stream", async () => {
  const stream = new PassThrough();
  const seen = [];
  const reading = readEvents(stream, (event) => seen.push(event.status));
  for (const part of ['{"status":"Down', 'loading"}\r\n\r\n{"error":"denied"}\n']) stream.write(part);
  await expect(reading).rejects.toThrow('denied');
  expect([seen, stream.destroyed]).toEqual([['Downloading'], true]);
});

test('a connection that breaks fails the pull', async () => {
  const stream = new PassThrough();
  const reading = readEvents(stream);
  stream.destroy(new Error('aborted'));
  await expect(reading).rejects.toThrow('aborted');
});

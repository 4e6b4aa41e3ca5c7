import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { readOutput, splitOutput } from './streams.ts';

function frame([stream, data]: [number, Uint8Array]): Buffer {
  const header = Buffer.from([stream, 0, 0, 0, 0, 0, 0, 0]);
  header.writeUInt32BE(data.length, 4);
  return Buffer.concat([header, data]);
}

test('framed output is put back together however it is cut up', async () => {
  const frames = fc.array(fc.tuple(fc.constantFrom(1, 2), fc.uint8Array()));
  const property = fc.asyncProperty(frames, fc.integer({ min: 1, max: 40 }), async (sent, size) => {
    const whole = Buffer.concat(sent.map(frame));
    const chunks = Array.from({ length: Math.ceil(whole.length / size) }, (_, at) =>
      whole.subarray(at * size, (at + 1) * size),
    );
    const { stdout, stderr } = splitOutput(readOutput(Readable.from(chunks), true), new AbortController().signal);
    const on = (wanted: number) => Buffer.concat(sent.filter(([stream]) => stream === wanted).map(([, data]) => data));
    expect(await Promise.all([buffer(stdout), buffer(stderr)])).toEqual([on(1), on(2)]);
  });
  await fc.assert(property, { seed: 8, numRuns: 100 });
});

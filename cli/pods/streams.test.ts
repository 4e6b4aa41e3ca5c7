import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { asLines } from '../output/write.ts';
import { untilDetachKeys } from './interact.ts';
import { parseForward } from './port-forward.ts';

const latin1 = (pieces: AsyncIterable<Buffer>) => buffer(Readable.from(pieces)).then((all) => all.toString('latin1'));

test('prefixed lines keep their bytes wherever the pieces were cut', async () => {
  const piece = fc.array(fc.constantFrom(10, 13, 0, 97, 0xc3, 0xff)).map((bytes) => Buffer.from(bytes));
  const property = fc.asyncProperty(fc.array(piece), async (pieces) => {
    const lines = Buffer.concat(pieces).toString('latin1').split('\n');
    if (lines.at(-1) === '') lines.pop();
    expect(await latin1(asLines(pieces, '> '))).toBe(lines.map((line) => `> ${line}\n`).join(''));
  });
  await fc.assert(property, { seed: 1 });
});

test('a line with no end is broken, not held', async () => {
  const lines = (await latin1(asLines([Buffer.alloc(150_000, 'x')], ''))).split('\n');
  expect(lines.map(({ length }) => length)).toEqual([65_536, 65_536, 18_928, 0]);
});

test.each([
  [['a\x10\x11b', 'c'], 'a'],
  [['a\x10', '\x11', 'b'], 'a'],
  [['\x10', '\x10', 'b\x11'], '\x10\x10b\x11'],
])('of the keys %j, %j is passed on', async (keys, passed) => {
  expect(await latin1(untilDetachKeys(Readable.from(keys.map((each) => Buffer.from(each)))))).toBe(passed);
});

test.each([
  ['80', { local: undefined, remote: '80' }],
  ['8080:http', { local: 8080, remote: 'http' }],
  [':080', { local: 0, remote: '80' }],
  ...['', '0', '80:', '65536', '65536:80', 'a:80', '1:2:3'].map((text) => [text, undefined] as const),
])('the forward %j reads as %j', (text, forward) => {
  expect(parseForward(text)).toEqual(forward);
});

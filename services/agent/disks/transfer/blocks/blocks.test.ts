import { randomBytes } from 'node:crypto';
import * as fs from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { temporaryFolder } from '../../../../../test/support/services.ts';
import { copyLocally } from '../local.ts';
import { PeerError } from '../network/link.ts';
import { noProgress } from '../pass.ts';
import { createBlockReceiver } from './blocks.ts';
import { changedSpans, ExtentList } from './extents.ts';

const { signal } = new AbortController();
const KIB = 1024;

async function disks(source: Buffer, destination: Buffer) {
  const top = await temporaryFolder();
  const [from, to] = [join(top, 'from'), join(top, 'to')];
  fs.writeFileSync(from, source);
  fs.writeFileSync(to, destination);
  const pass = copyLocally(from, createBlockReceiver(to, { empty: false }));
  const pull = (options = {}) => pass({ signal, progress: noProgress(), ...options });
  return { from, to, pull, areEqual: () => fs.readFileSync(to).equals(fs.readFileSync(from)) };
}

test('a disk is copied over old data to its very end, and then only the blocks that differ are sent', async () => {
  const content = Buffer.concat([Buffer.alloc(512 * KIB), randomBytes(516 * KIB)]);
  const { from, pull, areEqual } = await disks(content, Buffer.alloc(content.length, 9));
  expect(await pull()).toMatchObject({ sentBytes: 516 * KIB, checkedBytes: content.length });
  expect(areEqual()).toBe(true);
  fs.writeFileSync(from, content.fill(1, 600 * KIB, 601 * KIB));
  expect(await pull()).toMatchObject({ sentBytes: 256 * KIB, writes: 1 });
  expect(areEqual()).toBe(true);
});

test('a smaller disk refuses the copy', async () => {
  const { pull } = await disks(Buffer.alloc(8 * KIB), Buffer.alloc(4 * KIB));
  await expect(pull()).rejects.toThrow('8 KiB do not fit in 4 KiB');
});

test("a pass that is cut short casts no doubt on the copy, and the next sends only what it didn't", async () => {
  const { pull, areEqual } = await disks(randomBytes(2048 * KIB), Buffer.alloc(2048 * KIB));
  const [cut, progress] = [new AbortController(), noProgress()];
  const cutShort = pull({ signal: cut.signal, progress, bytesPerSecond: 512 * KIB });
  await expect.poll(() => progress.sentBytes).toBeGreaterThan(0);
  cut.abort();
  await expect(cutShort).rejects.toBeInstanceOf(PeerError);
  expect((await pull()).sentBytes).toBe(2048 * KIB - progress.sentBytes);
  expect(areEqual()).toBe(true);
});

test('the spans that changed are exactly the blocks that are no longer where they were', () => {
  // For each block, how far from its offset it is on disk: NaN before it has a place, and undefined in a hole.
  const layout = fc.array(fc.constantFrom(undefined, 0, 0, 7, Number.NaN), { minLength: 12, maxLength: 12 });
  function extentsOf(shifts: (number | undefined)[]) {
    const extents = [];
    for (const [offset, shift] of shifts.entries()) {
      if (shift === undefined) continue;
      if (shift === shifts[offset - 1]) extents[extents.length - 1].length++;
      else extents.push({ offset, length: 1, shift });
    }
    const list = new ExtentList();
    for (const extent of extents) list.push(extent);
    return list;
  }
  const property = fc.property(layout, layout, (before, after) => {
    const spans = changedSpans(extentsOf(before), extentsOf(after));
    const covered = spans.flatMap(({ offset, length }) => Array.from({ length }, (_, index) => offset + index));
    expect(covered).toEqual([...before.keys()].filter((block) => before[block] !== after[block]));
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});

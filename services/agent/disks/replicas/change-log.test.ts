import fc from 'fast-check';
import { expect, test } from 'vitest';
import { type ByteSpan, merged } from '../transfer/blocks/spans.ts';
import { appended, changesSince, sequenceOf, startLog, trimmed, versionOf } from './change-log.ts';
import { without } from './draft.ts';

const BLOCK_BYTES = 2 ** 20;
const someBlocks = fc.uniqueArray(fc.nat(39), { minLength: 1, maxLength: 6 });
const spansOf = (blocks: number[]) =>
  merged(blocks.map((block) => ({ offset: block * BLOCK_BYTES, length: BLOCK_BYTES })));
const blocksOf = (spans: readonly ByteSpan[]) =>
  spans.flatMap(({ offset, length }) =>
    Array.from({ length: length / BLOCK_BYTES }, (_, n) => offset / BLOCK_BYTES + n),
  );

test('a log stays within its limits, and still covers every change since each version', () => {
  const limits = { entries: 4, spans: 8 };
  const property = fc.property(fc.array(someBlocks, { minLength: 1, maxLength: 20 }), (captures) => {
    let log = startLog();
    const versions: string[] = [];
    for (const blocks of captures) {
      versions.push(versionOf(log));
      log = appended(log, 'epoch', spansOf(blocks), limits);
      expect(log.entries.length).toBeLessThanOrEqual(limits.entries);
      expect(log.entries.slice(0, -1).flatMap(({ spans }) => spans).length).toBeLessThanOrEqual(limits.spans);
    }
    for (const [index, version] of versions.entries())
      expect(blocksOf(changesSince(log, version).spans)).toEqual(expect.arrayContaining(captures.slice(index).flat()));
    expect(changesSince(log, versions.at(-1))).toMatchObject({ spans: spansOf(captures.at(-1)), isCoarse: false });
    expect(changesSince(log, versionOf(log))?.spans).toEqual([]);
  });
  fc.assert(property, { seed: 1, numRuns: 100 });
});

test('a replica that is long away leaves the log exact for one that is a little behind', () => {
  const logs = [startLog()];
  for (let capture = 0; capture < 40; capture++) {
    const log = appended(logs[0], 'epoch', spansOf([2 * capture]), { entries: 32, spans: 8 });
    logs.unshift(log);
    if (logs.length > 5) expect(changesSince(log, versionOf(logs[5]))).toMatchObject({ isCoarse: false });
  }
  expect(changesSince(logs[0], versionOf(logs.at(-1)))).toMatchObject({ isCoarse: true });
});

test('a promoted replica knows the version that it had, and none that its former primary made before or after', () => {
  const before = appended(startLog(), 'old', spansOf([1]));
  const common = appended(before, 'old', spansOf([2]));
  const diverged = appended(common, 'old', spansOf([3]));
  const promoted = appended(startLog(versionOf(common)), 'new', spansOf([4]));
  expect(changesSince(promoted, versionOf(common))?.spans).toEqual(spansOf([4]));
  for (const version of [versionOf(before), versionOf(diverged), ''])
    expect(changesSince(promoted, version)).toBeUndefined();

  const short = trimmed(diverged, sequenceOf(diverged, versionOf(common)));
  expect([short.entries.length, changesSince(short, versionOf(before))]).toEqual([1, undefined]);
  expect(changesSince(short, versionOf(common))?.spans).toEqual(spansOf([3]));
});

test('subtracting spans leaves exactly the other blocks', () => {
  const many = fc.uniqueArray(fc.nat(15));
  const property = fc.property(many, many, (blocks, others) => {
    const rest = blocks.filter((block) => !others.includes(block));
    expect(without(spansOf(blocks), spansOf(others))).toEqual(spansOf(rest));
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});

import { expect, test } from 'vitest';
import { ExtentList } from '../transfer/blocks/extents.ts';
import { chooseWindows, EXTENTS_ALLOWED } from './defragment.ts';

const MIB = 2 ** 20;

/** The windows that are chosen, when the first ones have these many extents and the file has `excess` too many. */
function chosen(counts: number[], excess: number, changedWindows: number[] = []): number[] {
  const rest = EXTENTS_ALLOWED + excess - counts.reduce((sum, count) => sum + count);
  const extents = new ExtentList();
  for (const [window, count] of [...counts, ...Array(rest).fill(1)].entries())
    for (let block = 0; block < count; block++)
      extents.push({ offset: window * MIB + block * 4096, length: 4096, shift: block });
  const changed = changedWindows.map((window) => ({ offset: window * MIB, length: MIB }));
  return chooseWindows(extents, changed, 2 ** 40).map(({ offset }) => offset / MIB);
}

test('only as many of the worst windows are rewritten as bring the extents back to what is allowed', () => {
  expect(chosen([50, 200, 100], 0)).toEqual([]);
  expect(chosen([50, 200, 100], 199)).toEqual([1]);
  expect(chosen([50, 200, 100], 200)).toEqual([1, 2]);
});

test('windows that have just changed or are hardly split are left, and a capture has a budget', () => {
  expect(chosen([50, 200, 100, 15], 5000, [1])).toEqual([0, 2]);
  expect(chosen(Array(40).fill(100), 5000)).toHaveLength(16);
});

import { expect, test } from 'vitest';
import { parsePs } from './process-table.ts';
import { identityOf, membersOf } from './process-tree.ts';

const table = parsePs(`
   10     1    10 Ss     900   0:00.01 Fri Dec  5 04:31:20 2026     /bin/sh -c shim
   11    10    10 S      900   0:00.00 Fri Dec  5 04:31:20 2026     /bin/sh -c shim
   12    11    10 S      900   0:00.00 Fri Dec  5 04:31:20 2026     dd bs=8192
   13    10    10 S     2048 123:04.56 Fri Dec  5 04:31:20 2026     server BERTH_RUN_ID=abc
   14    13    14 Ss     100 1-02:03:04 Fri Dec  5 04:31:21 2026 child with no variables
   15     1    15 Ss     100  00:00:00 Fri Dec  5 04:31:21 2026 daemon BERTH_RUN_ID=abc HOME=/
   16     1    16 Ss     100  00:00:00 Fri Dec  5 04:31:21 2026 stranger BERTH_RUN_ID=abcd
   17    13    10 Z        0  00:00:00 Fri Dec  5 04:31:21 2026 <defunct>
`);
const evidence = { helpers: { shim: 10, logger: 11 }, cgroupPids: undefined, runId: 'abc', seen: new Set<string>() };
const pids = (more: object) =>
  membersOf(table, { ...evidence, ...more })
    .map(({ pid }) => pid)
    .sort();

test('the times and sizes of both macOS’s and Linux’s ps are read', async () => {
  expect(await Promise.all(table.slice(3, 5).map(async (row) => [row.cpuMs, await row.residentBytes()]))).toEqual([
    [7_384_560, 2 ** 21],
    [93_784_000, 102_400],
  ]);
});

test('a run is its group, their descendants and whatever carries its id, but not the helpers', () => {
  expect(pids({})).toEqual([13, 14, 15]);
});

test('without a living shim, a process is a member only if it is the very one seen before', () => {
  const gone = { helpers: undefined, runId: 'other' };
  expect(pids(gone)).toEqual([]);
  expect(pids({ ...gone, seen: new Set([identityOf(table[4])]) })).toEqual([14]);
  expect(pids({ ...gone, seen: new Set([identityOf({ ...table[4], born: 'earlier' })]) })).toEqual([]);
});

test('a parent comes before its child, whatever their order in the table', () => {
  const members = membersOf(table.toReversed(), { ...evidence, cgroupPids: new Set([13, 14]) });
  expect(members.map(({ pid }) => pid)).toEqual([13, 14]);
});

import { expect, test } from 'vitest';
import { formatDuration } from '../../libs/basics/text/duration.ts';
import { outline } from './outline.ts';
import { createTablePrinter, formatTable } from './table.ts';

test('columns line up, whatever the width of their characters', () => {
  const rows = [
    ['日本語', 1],
    ['e\u0301', 22],
  ];
  expect(formatTable(['NAME', 'N'], rows)).toBe('NAME     N\n日本語   1\ne\u0301        22\n');
});

test('a growing table has one header, and columns that never narrow', () => {
  const table = createTablePrinter(['A', 'B']);
  expect([[], [['long', 1]], [['x', 2]]].map(table.format)).toEqual(['', 'A      B\nlong   1\n', 'x      2\n']);
});

test("users' text cannot control the terminal or forge a line", () => {
  const text = '\x1b[2J\x9b\u202e\rx\nfake';
  expect(formatTable(undefined, [[text]])).toBe('\\u001b[2J\\u009b\\u202e\\u000dx\\nfake\n');
  expect(outline({ [text]: text, list: [text], records: [{ text }] }).join('')).toMatch(/^[ -~]+$/);
});

test('durations keep a second unit only while it matters', () => {
  const seconds = [-1, 119, 200, 660, 12_000, 90_000, 200_000, 900_000];
  expect(seconds.map((each) => formatDuration(each * 1000)).join(' ')).toBe('0s 119s 3m20s 11m 3h20m 25h 2d7h 10d');
});

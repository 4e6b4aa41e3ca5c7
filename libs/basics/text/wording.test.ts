import { expect, test } from 'vitest';
import { nearest } from './wording.ts';

test.each([
  ['pdos', 'pods'],
  ['opds', 'pods'],
  ['Nods', 'nodes'],
  ['serivcs', 'services'],
  ['cats', undefined],
])('%s is taken as a slip for %s', (word, meant) => {
  expect(nearest(word, ['nodes', 'pods', 'services'])).toBe(meant);
});

import { expect, test } from 'vitest';
import { verify } from './verify.ts';

const node = (zone: string) => ({ cpu: 2_000, memory: 2_000, gpu: 0, diskGiB: 10, zone });
const nodes = [node('a'), node('a'), node('b')];
const on = (...numbers: number[]) => numbers.map((number, index) => ({ pod: `w-${index}`, node: `sim-${number}` }));
const holding = (sizeGiB: number, placements, at?: string) =>
  placements.map((each) => ({ ...each, volumes: [{ node: at ?? each.node, sizeGiB }] }));
const check = (group: object, placements) =>
  verify({ nodes, groups: [{ name: 'w', replicas: 2, cpu: 1_000, memory: 1_000, gpu: 0, ...group }] }, placements);

test('a placement that fills a node exactly, or keeps every rule, passes', () => {
  expect(() => check({ claimsGiB: [5] }, holding(5, on(1, 1)))).not.toThrow();
  expect(() => check({ apart: true }, on(1, 3))).not.toThrow();
});

test.each([
  ['only 1 of 2', {}, on(1)],
  ['too many pods', {}, on(1, 2, 3)],
  ['bound twice', {}, [...on(1), ...on(2)]],
  ['not part of the work', {}, on(1, 4)],
  ['overbooked in cpu', { cpu: 1_001 }, on(1, 1)],
  ['overbooked in memory', { memory: 1_001 }, on(1, 1)],
  ['overbooked in gpu', { gpu: 1 }, on(1, 2)],
  ['overbooked in pods', { replicas: 111, cpu: 0, memory: 0 }, on(...Array(111).fill(1))],
  ['overbooked in disk', { claimsGiB: [6] }, holding(6, on(1, 1))],
  ['lacks its volumes', { claimsGiB: [1] }, holding(1, on(1, 2), 'sim-1')],
  ['two pods on', { apart: true }, on(1, 1)],
  ['spread unevenly', { apart: true }, on(1, 2)],
])('it is refused when %s', (fault, group, placements) => {
  expect(() => check(group, placements)).toThrow(fault);
});

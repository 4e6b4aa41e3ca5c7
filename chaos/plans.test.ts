import { readFileSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { packagePath } from '../libs/basics/process/package-path.ts';
import { temporaryFolder } from '../test/support/services.ts';
import { PROMISES } from './checks/promises.ts';
import { readHistory } from './history.ts';
import { PROTECTIONS } from './protections.ts';
import { patched } from './rig/patch.ts';
import { planRounds, ROLES } from './schedule.ts';

const plan = (seed: number) => planRounds(seed, { count: 500, overlap: 4 });

test('the seed fixes the schedule', () => {
  expect(plan(7).flat()).toHaveLength(500);
  expect(plan(7)).toEqual(plan(7));
  expect(plan(7)).not.toEqual(plan(8));
});

test('every role is killed, paused and isolated, and never by two faults at once', () => {
  const rounds = plan(7).map((round) => round.filter(({ kind }) => kind !== 'step-clock'));
  for (const kind of ['kill', 'pause', 'isolate'])
    for (const role of ROLES) expect(rounds.flat()).toContainEqual(expect.objectContaining({ kind, role }));
  for (const round of rounds) {
    const roles = round.flatMap((fault) => ('role' in fault ? [fault.role] : ROLES));
    expect(roles).toEqual([...new Set(roles)]);
  }
});

test('each promise has a protection to switch off, whose patches still apply', () => {
  const protections = Object.values(PROTECTIONS);
  const unprotected = Object.keys(PROMISES).filter((promise) => !protections.some(({ keeps }) => keeps === promise));
  expect(unprotected).toEqual(['nothing crashes or stays stuck']);
  for (const patch of protections.flatMap(({ patches }) => patches))
    patched(readFileSync(packagePath('dist', patch.file), 'utf8'), patch);
  expect(() => patched('a a', { file: 'f', find: 'a', put: '' })).toThrow('no longer applies');
  expect(() => patched('b', { file: 'f', find: 'a', put: '' })).toThrow('no longer applies');
});

test('a history reads the same with a BOM, CRLF and blank lines, and a damaged line is named', async () => {
  const file = join(await temporaryFolder(), 'history.jsonl');
  await writeFile(file, '\uFEFF{"type":"healed","round":1,"atMs":2}\r\n\r\n');
  expect(readHistory(file)).toEqual([{ type: 'healed', round: 1, atMs: 2 }]);
  await writeFile(file, '\n{"type":');
  expect(() => readHistory(file)).toThrow('history.jsonl:2');
});

import { expect, test } from 'vitest';
import { mixedInstants } from './mixed-instants.ts';

/** Each letter is a run, and a dash a snapshot that restic made alone. */
const backupsOf = (claims: Record<string, string>) =>
  new Map(
    Object.entries(claims).map(([claim, runs]) => [
      claim,
      [...runs].map((run) => ({ id: `${claim}-${run}`, run: run.replace('-', '') })),
    ]),
  );

test('claims that were last backed up together, or never were, take their newest backups', () => {
  expect(mixedInstants(backupsOf({ data: 'ab', log: 'ab', other: 'x', x: '--', y: '-', none: '' })).size).toBe(0);
  expect(mixedInstants(backupsOf({ data: 'ab', parted: 'ac' })).size).toBe(0);
});

test('after a Backup that sent only one claim of two, neither is restored, and each names the shared instant', () => {
  expect(Object.fromEntries(mixedInstants(backupsOf({ data: 'abc', log: 'ab', other: 'x' })))).toEqual({
    data: expect.stringMatching(/with log,.*--snapshot data-b"/),
    log: expect.stringMatching(/with data,.*--snapshot log-b"/),
  });
});

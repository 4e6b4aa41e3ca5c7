import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { silentLogger } from '../../../../libs/basics/process/logger.ts';
import { failNextFlush } from '../../../../test/support/failing-disk.ts';
import { temporaryFolder } from '../../../../test/support/services.ts';
import { ageOf, bootClockMs, elapsedMs, UNKNOWN_AGE_MS } from './clock.ts';
import { openWholeCopies, type WholeCopy } from './whole-copies.ts';

const copyAt = (inode: string) => ({ inode, dataAtMs: bootClockMs() - 60_000 }) as WholeCopy;

test('a commit counts only once it is on disk, and one in doubt is made again before the files are used', async () => {
  const path = join(await temporaryFolder(), 'replicas.json');
  const reopened = () => openWholeCopies(path, silentLogger);
  const copies = await reopened();
  await copies.commit(
    new Map([
      ['one', copyAt('1')],
      ['two', copyAt('2')],
    ]),
  );
  await failNextFlush('file');
  await expect(
    copies.commit(
      new Map([
        ['one', copyAt('3')],
        ['two', copyAt('4')],
      ]),
    ),
  ).rejects.toThrow('ENOSPC');
  expect(copies.get('one')?.inode).toBe('1');

  await copies.settle('two');
  const again = await reopened();
  expect([again.get('one')?.inode, again.get('two')?.inode]).toEqual(['3', '4']);
  expect(ageOf(again.get('one').dataAtMs)).toBeGreaterThanOrEqual(60_000);

  writeFileSync(path, '{');
  expect((await reopened()).get('one')).toBeUndefined();
});

test.each([
  ['a restart', { boot: 'first', bootMs: 1_500, wallMs: 9_500 }, 500],
  ['a restart with the wall clock set back', { boot: 'first', bootMs: 1_500, wallMs: 0 }, 500],
  ['a reboot', { boot: 'second', bootMs: 200, wallMs: 9_900 }, 900],
  ['a reboot with the wall clock set back', { boot: 'second', bootMs: 200, wallMs: 9_100 }, UNKNOWN_AGE_MS],
])('the time that has passed is not understated after %s', (_name, now, expected) => {
  expect(elapsedMs({ boot: 'first', bootMs: 1_000, wallMs: 9_000 }, now)).toBe(expected);
});

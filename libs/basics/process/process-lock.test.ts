import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { startProcess } from '../../../test/support/processes.ts';
import { findOnPath } from '../../../test/support/programs.ts';
import { temporaryFolder } from '../../../test/support/services.ts';
import { birthOf, lockHolder, takeProcessLock } from './process-lock.ts';

test('of several that find the same stale lock, exactly one gets it', async () => {
  const folder = await temporaryFolder();
  await writeFile(join(folder, 'up.7.lock'), `${process.pid}\nan earlier process with this id\n`);
  expect(await lockHolder(folder, 'up')).toBeUndefined();
  const tries = await Promise.allSettled(Array.from({ length: 8 }, () => takeProcessLock(folder, 'up', 'taken')));
  const [won, ...others] = tries.filter((each) => each.status === 'fulfilled');
  expect([others, await lockHolder(folder, 'up')]).toEqual([[], process.pid]);
  await won?.value.release();
  expect(await lockHolder(folder, 'up')).toBeUndefined();
});

const ways = [
  ...(process.platform === 'linux' ? ['/proc'] : []),
  ...(findOnPath('ps') || process.env.CI ? ['ps'] : []),
];

test.each(ways)('%s tells a living process from one that has ended', async (way) => {
  const sleeper = startProcess('sleep', ['60']);
  const birth = () => birthOf(sleeper.child.pid ?? 0, way === '/proc');
  const [first, second] = [birth(), birth()];
  await sleeper.stop();
  expect(first).toMatch(/\d/);
  expect([second, birth()]).toEqual([first, undefined]);
});

import { readdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { epochOf, isHeld, readRestore } from '../../libs/transport/store/restores.ts';
import { createKeys, readOrCreateKeys } from '../../libs/transport/trust/keys.ts';
import { projectRoot } from '../../test/support/programs.ts';
import { startTestServices, temporaryFolder, testLog } from '../../test/support/services.ts';
import { backupInFile } from './backup-source.ts';
import { restoreBackup } from './restore.ts';

/** Made by `berth backup`, of a cluster that existed only for this. Never make it again: every release must read it. */
const FORMAT_1 = backupInFile(join(projectRoot, 'test', 'cases', 'format-1.backup'), 'only for this test');

test("a backup of format 1 is restored, and another cluster's keys are set aside only when asked", async () => {
  const home = await temporaryFolder();
  const theirs = JSON.stringify(await createKeys());
  await writeFile(join(home, 'cluster.keys'), theirs);
  const options = { source: FORMAT_1, home, store: { store: '' }, log: testLog };
  await expect(restoreBackup(options)).rejects.toThrow('cluster.keys is of another cluster; --replace');
  expect(await readdir(home)).toEqual(['cluster.keys']);

  await restoreBackup({ ...options, replace: true });
  const aside = (await readdir(home)).find((name) => name.startsWith('cluster.keys.replaced-')) ?? '';
  expect(await readFile(join(home, aside), 'utf8')).toBe(theirs);
  const { store } = await startTestServices({ home, keys: await readOrCreateKeys(join(home, 'cluster.keys')) });
  const secret = await store.getObject(kinds.Secret, 'default/greeting');
  expect(Buffer.from(secret?.data.text ?? []).toString()).toBe('hello');
  expect(isHeld(await readRestore(store))).toBe(true);
});

test('--min-epoch sets an epoch ahead of the clock, which a later restore into that store passes', async () => {
  const home = await temporaryFolder();
  const options = { source: FORMAT_1, home, store: { store: '' }, log: testLog };
  const minEpoch = BigInt(Date.now()) * 2n;
  await restoreBackup({ ...options, minEpoch });
  await restoreBackup({ ...options, replace: true, minEpoch: 1n });
  const { store } = await startTestServices({ home, keys: await readOrCreateKeys(join(home, 'cluster.keys')) });
  expect(epochOf((await readRestore(store))?.epochStart ?? 0n)).toBe(minEpoch + 1n);
});

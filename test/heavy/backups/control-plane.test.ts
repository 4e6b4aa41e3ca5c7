import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { metaOf, newMetadata } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { CONTROL_PLANE_FILE, credentialsOf, formatTag } from '../../../libs/model/volumes/backups.ts';
import { subjects } from '../../../libs/transport/bus/subjects.ts';
import { Repository } from '../../../libs/transport/restic/repository.ts';
import { start } from '../../../services/api/main.ts';
import { settings } from '../../../services/api/settings.ts';
import { closing, settingsWith, startTestServices, temporaryFolder } from '../../support/services.ts';

test('one of two replicas of api sends a Backup, and one that was cut short is finished by the next', async () => {
  const { context, store, bus } = await startTestServices();
  for (const home of [await temporaryFolder(), await temporaryFolder()]) {
    await closing(await start({ ...context, home }, settingsWith(settings, { port: '0' }))).ready();
  }
  const to = await temporaryFolder();
  const named = (name: string) => newMetadata({ namespace: 'default', name });
  const dataOf = (passphrase: string) => ({ passphrase: Buffer.from(passphrase) });
  const secret = (name: string, passphrase: string) =>
    putObject(create(kinds.Secret.schema, { metadata: named(name), data: dataOf(passphrase) }));
  await store.write([secret('volumes', 'one'), secret('same', 'one\n'), secret('own', 'two')]);
  const ownerReferences = [{ kind: 'BackupPolicy', name: 'nightly', controller: true }];
  const backupNamed = (name: string, secretName = 'own') =>
    create(kinds.Backup.schema, {
      metadata: newMetadata({ namespace: 'default', name, ownerReferences }),
      spec: { target: { to, secretName: 'volumes' }, controlPlane: { secretName }, retention: { last: 1 } },
    });
  /** Plays the controller. */
  async function run(backup: ReturnType<typeof backupNamed>) {
    const key = `default/${metaOf(backup).name}`;
    const read = () => store.getObject(kinds.Backup, key);
    await store.write([putObject(backup)]);
    bus.publish(subjects.controlPlaneBackups, Buffer.from(key));
    await expect.poll(async () => (await read())?.status?.phase).toMatch(/Succeeded|Failed/);
    return read();
  }
  const snapshots = () => readdir(join(to, '_control-plane', 'snapshots'));

  expect((await run(backupNamed('refused', 'same'))).status.message).toContain('have the same passphrase');
  expect(await readdir(to)).toEqual([]);

  const first = await run(backupNamed('first'));
  expect(first.status).toMatchObject({ phase: 'Succeeded', warning: '', dataTime: expect.stringMatching(/Z$/) });
  const [{ snapshot, addedBytes }] = first.status.claims;
  expect([await snapshots(), addedBytes > 0n]).toEqual([[snapshot], true]);

  // As if api had ended before it could store the result.
  const resumed = await run({ ...first, status: { ...first.status, phase: 'Sending', claims: [] } });
  expect(resumed.status).toMatchObject({ phase: 'Succeeded', claims: [{ snapshot, addedBytes: 0n }] });

  // As if restic had outlived api, and taken the end of its input for the end of the file.
  const second = backupNamed('second');
  const repository = new Repository({
    target: { kind: 'folder', path: to },
    path: '_control-plane',
    credentials: credentialsOf('own', dataOf('two')),
    folder: await temporaryFolder(),
    signal: new AbortController().signal,
  });
  const cut = (await buffer(Readable.from(repository.dump(snapshot, CONTROL_PLANE_FILE)))).subarray(0, -1);
  const source = { name: CONTROL_PLANE_FILE, open: () => Readable.from([cut]) };
  await repository.backup({ source, uniqueTag: formatTag('backup', metaOf(second).uid) });
  const { status } = await run(second);
  expect(status).toMatchObject({ phase: 'Succeeded', warning: '' });
  expect(await snapshots(), 'the cut one is removed, and retention takes the first').toEqual([
    status.claims[0].snapshot,
  ]);
});

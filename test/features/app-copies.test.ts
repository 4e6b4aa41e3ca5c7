import { readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { AppService } from '../../gen/berth/v1/app_service_pb.ts';
import { BackupService } from '../../gen/berth/v1/backup_service_pb.ts';
import { readSecret } from '../../libs/basics/files/private-files.ts';
import { digestOfFile, send } from '../../libs/basics/net/http-transfer.ts';
import { homeFiles } from '../../libs/basics/process/home.ts';
import { connect } from '../../libs/client/berth/client.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { start } from '../../services/api/main.ts';
import { settings } from '../../services/api/settings.ts';
import { startCheckout } from '../support/apps.ts';
import { expectRun } from '../support/outcomes.ts';
import { closing, settingsWith, startTestServices, temporaryFolder } from '../support/services.ts';

/** Replicas of api with a home each, on one store. No controller runs, so a release stays Pending. */
async function startReplicas() {
  const { context } = await startTestServices();
  async function startReplica(given?: string) {
    const home = given ?? (await temporaryFolder());
    const api = closing(await start({ ...context, home }, settingsWith(settings, { port: '0' })));
    await api.ready();
    const client = closing(await connect({ home, address: api.address }));
    await client.apply([create(kinds.App.schema, { metadata: { name: 'shop' } })]);
    const { gitUrl, uploadUrl } = await createClient(AppService, client.channel).locateApp({
      namespace: 'default',
      app: 'shop',
    });
    const token = await readSecret(homeFiles.adminToken(home));
    const slugs = join(home, 'api', 'slugs');
    return {
      home,
      client,
      stop: api.close,
      remote: gitUrl.replace('//', `//git:${encodeURIComponent(token)}@`),
      upload: (archive: Buffer) =>
        send(
          new URL(uploadUrl),
          { method: 'POST', headers: { authorization: `Bearer ${token}` } },
          Readable.from([archive]),
        ),
      copies: async () =>
        (await readdir(slugs, { recursive: true }).catch(() => []))
          .filter((path) => /sha256-\w+$/.test(path))
          .map((path) => join(slugs, path)),
    };
  }
  const here = await startCheckout({ home: context.home, env: process.env });
  return { startReplica, here };
}

test('code is on a second server before its release exists, and reaches one that was away or has a damaged copy', async () => {
  const { startReplica, here } = await startReplicas();
  const [first, second] = [await startReplica(), await startReplica()];
  await here.commit({ Procfile: 'web: true' });
  await here.git('archive', '-o', 'code.tgz', 'HEAD');
  const archive = join(here.folder, 'code.tgz');
  expect(String(await buffer(await first.upload(await readFile(archive))))).toContain('"release":1');
  const digests = async ({ copies }: typeof first) => Promise.all((await copies()).map(digestOfFile));
  const sound = [await digestOfFile(archive)];
  expect(await digests(second)).toEqual(sound);

  await first.stop();
  const third = await startReplica();
  await expect.poll(() => digests(third)).toEqual(sound);

  await writeFile((await third.copies())[0] as string, 'damaged');
  await Readable.from(createClient(BackupService, third.client.channel).createBackup({})).toArray();
  expect(await digests(third)).toEqual(sound);
});

test('every server has the branches and tags that were pushed to any, also from a shallow clone', async () => {
  const { startReplica, here } = await startReplicas();
  const refsOf = async ({ remote }: { remote: string }) => (await here.git('ls-remote', '--refs', remote)).stdout;
  const [first, second] = [await startReplica(), await startReplica()];
  await here.commit({ a: '1' });
  const tip = await here.commit({ a: '2' });
  await here.git('clone', '--depth=1', `file://${here.folder}`, '.git/shallow-clone');
  await expectRun(
    here.git('-C', '.git/shallow-clone', 'push', first.remote, 'HEAD:refs/heads/a', 'HEAD:refs/tags/v1'),
    0,
  );
  await first.stop();
  expect(await refsOf(second)).toBe(`${tip}\trefs/heads/a\n${tip}\trefs/tags/v1\n`);

  const next = await here.commit({ a: '3' });
  await expectRun(here.git('push', second.remote, ':a'), 0);
  await expectRun(here.git('push', second.remote, 'HEAD:refs/heads/a/b'), 0);
  const expected = `${next}\trefs/heads/a/b\n${tip}\trefs/tags/v1\n`;
  const back = await startReplica(first.home);
  expect(await refsOf(back)).toBe(expected);

  await rm(join(second.home, 'api', 'repositories'), { recursive: true });
  expect(await refsOf(second)).toBe(expected);
  await expectRun(here.git('clone', '--branch=a/b', second.remote, '.git/clone'), 0);
});

test("a server's routes for its peers are closed to everyone else", async () => {
  const { remote, home } = await (await startReplicas()).startReplica();
  const headers = { authorization: `Bearer ${await readSecret(homeFiles.adminToken(home))}` };
  const { origin } = new URL(remote);
  const copy = `slugs/app/sha256-${'0'.repeat(64)}`;
  const app = 'apps/default/shop';
  for (const request of [
    `GET ${copy}`,
    `PUT ${copy}`,
    `GET ${app}/info/refs`,
    `POST ${app}/git-upload-pack`,
    `PUT ${app}/refs`,
  ]) {
    const [method, path] = request.split(' ');
    expect((await fetch(`${origin}/peer/${path}`, { method, headers })).status, request).toBe(401);
  }
});

import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { WatchEventType } from '../../../../gen/berth/v1/resource_service_pb.ts';
import { follow } from '../../../../libs/client/berth/follow.ts';
import { kinds, unwrap } from '../../../../libs/model/resources/kinds.ts';
import { KUBECONFIG_SECRET_TYPE } from '../../../../libs/model/resources/kubeconfig-secret.ts';
import { keyOf, metaOf, newMetadata } from '../../../../libs/model/resources/metadata.ts';
import { putObject, removeObject } from '../../../../libs/model/resources/object-operations.ts';
import { object, startTenants } from '../tenancy/tenancy.fixture.ts';

const EXPIRED = { code: 'OutOfRange' };
const secret = (namespace: string, name = 's') =>
  create(kinds.Secret.schema, { metadata: { namespace, name }, data: { key: Buffer.from('hunter2') } });
const described = (changes) => changes.map(({ type, object }) => `${type} ${keyOf(metaOf(object))}`);

async function missedSince(client, revision: string) {
  const missed = [];
  for await (const { changes, synced } of client.watch(kinds.Secret, { revision })) {
    missed.push(...changes);
    if (synced) return missed;
  }
}

async function startWithSecrets() {
  const started = await startTenants();
  const { admin, acme, store } = started;
  await admin.apply([secret('a'), secret('b'), secret('b', 't')]);
  const { revision } = await acme.listWithRevision(kinds.Secret);
  const namespace = (name: string) => store.getObject(kinds.Namespace, name);
  async function handOver(name: string, owner: string): Promise<void> {
    const stored = await namespace(name);
    await store.write([putObject({ ...stored, spec: { ...stored.spec, owner } })]);
  }
  return { ...started, revision, namespace, handOver };
}

test('history shows a tenant its own deleted Secrets, and a token that cannot read Secrets none', async () => {
  const { admin, acme, issue, revision } = await startWithSecrets();
  for (const namespace of 'ba') await admin.delete(kinds.Secret, 's', { namespace });
  await acme.apply([object(kinds.Namespace, 'a2'), secret('a2')]);
  expect(described(await missedSince(acme, revision))).toEqual(['deleted a/s', 'added a2/s']);
  const reader = await issue({ tenant: 'acme', roles: ['view'] });
  await expect(missedSince(reader, revision)).rejects.toMatchObject({ code: 'PermissionDenied' });
});

test("the next owner of a namespace's name cannot read the last one's history", async () => {
  const { admin, acme, store, revision, namespace } = await startWithSecrets();
  for (const name of 'st') await admin.delete(kinds.Secret, name, { namespace: 'b' });
  await store.write([removeObject(await namespace('b'))]);
  await acme.apply([object(kinds.Namespace, 'b')]);
  await expect(missedSince(acme, revision)).rejects.toMatchObject(EXPIRED);
  const pageToken = Buffer.from(`a/s\0${revision}`).toString('base64url');
  await expect(acme.resources.list({ kind: 'Secret', pageToken })).rejects.toMatchObject(EXPIRED);
  expect(await missedSince(acme, (await acme.listWithRevision(kinds.Secret)).revision)).toEqual([]);
});

test('a namespace that changes owner expires earlier revisions, and a follower is told what came and went', async () => {
  const { admin, acme, revision, handOver } = await startWithSecrets();
  const following = follow(acme, kinds.Secret);
  await following.next();
  await admin.delete(kinds.Secret, 's', { namespace: 'b' });
  await handOver('b', 'acme');
  await expect(missedSince(acme, revision)).rejects.toMatchObject(EXPIRED);
  expect(described((await following.next()).value)).toEqual(['added b/t']);
  await handOver('a', 'bolt');
  expect(described((await following.next()).value)).toEqual(['deleted a/s']);
  await following.return(undefined);
});

test('a watch that named no revision is told to start again with a code that release 0.1 retries', async () => {
  const { acme, handOver } = await startWithSecrets();
  async function watch(): Promise<void> {
    for await (const { synced } of acme.resources.watch({ kind: 'Secret' })) if (synced) await handOver('a', 'bolt');
  }
  await expect(watch()).rejects.toMatchObject({ code: 'Aborted' });
});

test("a tenant's page token names none of another's objects", async () => {
  const { admin, issue } = await startWithSecrets();
  await admin.apply([object(kinds.Namespace, 'c', { owner: 'acme' }), secret('c')]);
  const { resources } = await issue({ tenant: 'acme' });
  const { nextPageToken: pageToken } = await resources.list({ kind: 'Secret', pageSize: 1 });
  expect(Buffer.from(pageToken, 'base64url').toString()).toMatch(/^a\/s\0/);
  expect((await resources.list({ kind: 'Secret', pageToken })).resources.map(unwrap)).toMatchObject([
    { metadata: { namespace: 'c' } },
  ]);
});

test("a deleted kubeconfig's last state is as empty as it was shown before", async () => {
  const { admin, store } = await startTenants();
  const metadata = newMetadata({ namespace: 'default', name: 'east' });
  const revision = `${await store.write([putObject({ ...secret(''), metadata, type: KUBECONFIG_SECRET_TYPE })])}`;
  await admin.delete(kinds.Secret, 'east');
  for await (const { events } of admin.resources.watch({ kind: 'Secret', revision })) {
    expect(events).toMatchObject([{ type: WatchEventType.DELETED, removed: true }]);
    expect(unwrap(events[0].resource).data).toEqual({});
    break;
  }
});

import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { SyncResponseSchema } from '../../../../gen/berth/internal/v1/feed_pb.ts';
import { toBinary } from '../../../../libs/basics/codec/codec.ts';
import { feedOf, followPodSource } from '../../../../libs/client/kubernetes/pod-source-feeds.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { newMetadata } from '../../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../../libs/model/resources/object-operations.ts';
import { createFeedSource } from '../../../../libs/transport/feed/feed-source.ts';
import { openBackend } from '../../../storage/backends/open.ts';
import { beginRestore } from '../../../storage/backup/restore.ts';
import { createBacklog } from './backlog.ts';
import { describeEvents, startReads, untilSynced } from './reads.fixture.ts';

const EXPIRED = { code: 'OutOfRange' };

test('a watch tells added from modified from deleted, also as an object enters and leaves its selector', async () => {
  const { write, startReplica } = await startReads();
  await write({ a: '1' });
  const watch = startReplica().watch({ labelSelector: 'value!=hidden' });
  const { revision, ...initial } = await untilSynced(watch);
  const live = [];
  for (const values of [{ a: '2' }, { a: 'hidden', b: 'hidden' }, { b: '3' }, { b: undefined }]) {
    await write(values);
    live.push(...describeEvents((await watch.next()).value));
  }
  expect(describeEvents(initial)).toEqual(['+default/a=1']);
  expect(live).toEqual(['~default/a=2', '-default/a=2', '+default/b=3', '-default/b=3']);
  const resumed = startReplica().watch({ labelSelector: 'value!=hidden', revision });
  expect(describeEvents(await untilSynced(resumed))).toEqual(live);
});

test('a watch resumes within a transaction, and not within the initial state', async () => {
  const { write, startReplica } = await startReads();
  await write({ old: '1' });
  const watch = startReplica().watch();
  expect((await watch.next()).value).toMatchObject({ revision: '', events: [{ revision: '' }] });
  await untilSynced(watch);
  await write({ c: '1', a: '1', b: '1' });
  const [{ revision }] = (await watch.next()).value.events;
  expect(describeEvents(await untilSynced(startReplica().watch({ revision })))).toEqual([
    '+default/b=1',
    '+default/c=1',
  ]);
});

test('a revision expires when history moves on, unless bookmarks keep it up to date', async () => {
  const { write, startReplica } = await startReads();
  const replica = startReplica({ historyLimits: { changes: 2, bytes: 1e6 } });
  const idle = replica.watch({ name: 'idle', bookmarks: true });
  const { revision } = await untilSynced(idle);
  for (const value of '12345') await write({ busy: value });
  await expect(replica.watch({ revision }).next()).rejects.toMatchObject(EXPIRED);
  const { value: bookmark } = await idle.next();
  expect(bookmark.events).toEqual([]);
  await untilSynced(replica.watch({ revision: bookmark.revision }));
});

test('a replica that is behind catches up to a revision, and refuses one that the store never had', async () => {
  const { write, startReplica } = await startReads();
  const behind = startReplica({ hears: () => false });
  await behind.list();
  const revision = await write({ a: '1' });
  await write({ a: '2' });
  expect(describeEvents(await untilSynced(behind.watch({ revision: `${revision}` })))).toEqual(['~default/a=2']);
  await expect(behind.watch({ revision: `${revision + 9n}` }).next()).rejects.toMatchObject(EXPIRED);
  await expect(behind.watch({ revision: 'latest' }).next()).rejects.toMatchObject({ code: 'InvalidArgument' });
});

test('a new storage leader ends only the watches of a replica that missed a change', async () => {
  const { write, startReplica, restartStorage } = await startReads();
  let isCutOff = false;
  const [inStep, cutOff] = [startReplica(), startReplica({ hears: () => !isCutOff })];
  const [kept, lost] = [inStep.watch(), cutOff.watch()];
  const [{ revision }] = await Promise.all([kept, lost].map(untilSynced));
  isCutOff = true;
  await write({ a: '1' });
  await kept.next();
  await restartStorage();
  await write({ a: '2' });
  isCutOff = false;
  expect(describeEvents((await kept.next()).value)).toEqual(['~default/a=2']);
  await expect(lost.next()).rejects.toMatchObject(EXPIRED);
  expect(describeEvents(await untilSynced(inStep.watch({ revision })))).toEqual(['+default/a=1', '~default/a=2']);
  await expect(startReplica().watch({ revision }).next()).rejects.toMatchObject(EXPIRED);
});

test('a revision that a replica skipped is expired there, though the state is the same before and after', async () => {
  const { write, startReplica, restartStorage } = await startReads();
  const replica = startReplica({ hears: () => false });
  await replica.list();
  const revision = `${await write({ brief: '1' })}`;
  await write({ brief: undefined });
  await restartStorage();
  await expect(replica.watch({ revision }).next()).rejects.toMatchObject(EXPIRED);
});

test('a restore expires the revisions from before it, and ends the watches whose objects it changes', async () => {
  const { context, store, write, startReplica, restartStorage } = await startReads();
  const backupRevision = await write({ a: 'backed-up' });
  const [entry] = (await store.list({ collection: 'configmaps' })).entries;
  await write({ a: 'lost' });
  const replica = startReplica();
  const watch = replica.watch();
  const { revision } = await untilSynced(watch);
  await restartStorage(async () => {
    const backend = await openBackend({ store: '' }, context);
    const backup = { time: '', revision: backupRevision };
    const writer = await beginRestore(backend, { keys: context.keys, backup, replace: true });
    await writer.add({ ...entry, collection: 'configmaps', labels: {} });
    await writer.finish();
    await backend.close();
  });
  for (const each of [replica, startReplica()])
    await expect(each.watch({ revision }).next()).rejects.toMatchObject(EXPIRED);
  await expect(watch.next()).rejects.toMatchObject(EXPIRED);
  expect(describeEvents(await untilSynced(replica.watch()))).toEqual(['+default/a=backed-up']);
});

test("an attached cluster's watch resumes, until its feed starts again with other revisions", async () => {
  const { context, store, startReplica } = await startReads();
  const status = { conditions: [{ type: 'Ready', status: 'True' }] };
  await store.write([putObject(create(kinds.Cluster.schema, { metadata: newMetadata({ name: 'east' }), status }))]);
  const node = (key: string, revision: bigint) => {
    const value = toBinary(kinds.Node.schema, create(kinds.Node.schema, { metadata: { name: key } }));
    return { key, revision, value, deleted: false };
  };
  const feed = { ...context, ...feedOf('east', 'nodes') };
  let source = createFeedSource({ ...feed, term: 1n, revision: 100n, initial: [node('n1', 100n)] });
  const podSource = {
    async *stream(_method, request) {
      for (const part of source.sync(request)) yield create(SyncResponseSchema, part);
    },
  };
  const attached = () => startReplica({ feedsOf: (name) => followPodSource(name, { ...context, podSource }) });
  const [replica, query] = [attached(), { kind: kinds.Node, cluster: 'east' }];
  const { revision } = await replica.list(query);
  source.append([node('n2', 101n)]);
  expect(describeEvents(await untilSynced(attached().watch({ ...query, revision })))).toEqual(['+n2=']);
  for (const [term, start] of [
    [2n, 2_000n],
    [3n, 50n],
  ]) {
    source = createFeedSource({ ...feed, term, revision: start, initial: [node('n1', start)] });
    await expect(replica.watch({ ...query, revision }).next()).rejects.toMatchObject(EXPIRED);
  }
});

test('a slow reader is spared only modifications that a later change replaces, and is dropped past a limit', () => {
  const backlog = createBacklog({ changes: 5, bytes: Infinity });
  const large = { bytes: 2 ** 20 };
  const add = (key: string, revision: number, isModification: boolean) =>
    backlog.add({ key, revision, index: Infinity, next: large }, isModification);
  for (const [index, key] of [...'ababaa'].entries()) add(key, index, index > 1 && index < 5);
  const sent = [];
  while (!backlog.isEmpty()) sent.push(...backlog.take().map(({ key, revision }) => key + revision));
  expect(sent).toEqual(['a0', 'b1', 'b3', 'a5']);
  for (const key of 'cdefgh') add(key, 6, false);
  expect(backlog.take).toThrow('too far behind');
});

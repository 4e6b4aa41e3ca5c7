import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { newMetadata } from '../../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../../libs/model/resources/object-operations.ts';
import { describeObject, startReads } from './reads.fixture.ts';

const shown = ({ objects }) => objects.map(describeObject);
const EXPIRED = { code: 'OutOfRange' };

test("a later page shows the first page's state, also on a replica that has just started", async () => {
  const { write, startReplica } = await startReads();
  const revision = await write({ a: '1', b: '1', d: '1' });
  const first = startReplica();
  const { nextPageToken: pageToken } = await first.list({ pageSize: 1 });
  await write({ b: undefined, c: '2', d: '2' });
  for (const replica of [first, startReplica()]) {
    const page = await replica.list({ pageToken });
    expect([shown(page), page.revision]).toEqual([['default/b=1', 'default/d=1'], `${revision}`]);
  }
});

test('once history has moved on, only the replica that served the page before can go on', async () => {
  const { write, startReplica } = await startReads();
  const historyLimits = { changes: 2, bytes: 1e6 };
  const [first, second] = [startReplica({ historyLimits }), startReplica({ historyLimits })];
  await write({ a: '1', b: '1' });
  const { nextPageToken: pageToken } = await first.list({ pageSize: 1 });
  for (const value of '23456') await write({ b: value });
  expect(shown(await first.list({ pageToken }))).toEqual(['default/b=1']);
  await expect(second.list({ pageToken })).rejects.toMatchObject(EXPIRED);
});

test('a malformed page token is refused, and not taken for the end of the list', async () => {
  const { write, startReplica } = await startReads();
  await write({ a: '1' });
  await expect(startReplica().list({ pageToken: 'zzzz' })).rejects.toMatchObject({ code: 'InvalidArgument' });
});

test('a page whose selector matches little ends early, and the next goes on from there', async () => {
  const { store, write, startReplica } = await startReads();
  const filler = (index: number) =>
    putObject(create(kinds.ConfigMap.schema, { metadata: newMetadata({ namespace: 'default', name: `m${index}` }) }));
  await store.write(Array.from({ length: 10_000 }, (_, index) => filler(index)));
  await write({ z: '1' });
  const replica = startReplica();
  const first = await replica.list({ labelSelector: 'value' });
  const second = await replica.list({ labelSelector: 'value', pageToken: first.nextPageToken });
  expect([shown(first), shown(second), second.nextPageToken]).toEqual([[], ['default/z=1'], '']);
});

test('a cache that nobody uses is dropped, and is loaded again when it is needed', async () => {
  const { store, write, startReplica } = await startReads();
  const following = new Set<AbortSignal>();
  const follow: typeof store.follow = (...asked) => {
    const follower = store.follow(...asked);
    return { ...follower, run: (signal) => following.add(signal) && follower.run(signal) };
  };
  const replica = startReplica({ idleMs: 1, feedsOf: () => ({ follow }) });
  await replica.list();
  await expect.poll(() => [...following].map(({ aborted }) => aborted)).toEqual([true]);
  await write({ a: '1' });
  expect(shown(await replica.list())).toEqual(['default/a=1']);
});

import { randomUUID } from 'node:crypto';
import { Etcd3 } from 'etcd3';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { HeadSchema } from '../../gen/berth/internal/v1/stored_pb.ts';
import { createInformer } from '../../libs/feed/informer.ts';
import { encode } from '../../libs/rpc/wire.ts';
import type { ServiceContext } from '../../libs/service/service.ts';
import { check, put, remove } from '../../libs/store/operations.ts';
import { connectStore, type Store } from '../../libs/store/store.ts';
import { lacks, type Server, startServer } from '../../test/support/servers.ts';
import { closing, createTestContext, following } from '../../test/support/services.ts';
import { openBackend } from './backends/backend.ts';
import { FORMAT_VERSION, openHead } from './head.ts';
import { start } from './main.ts';

const noEtcd = await lacks('etcd');
let etcd: Server | undefined;
beforeAll(async () => {
  if (!noEtcd) etcd = await startServer('etcd');
});
afterAll(() => etcd?.close());

const at = (key: string, ifRevision?: bigint) => ({ collection: 'things', key, ifRevision });
const set = (key: string, text: string, ifRevision?: bigint) => put(at(key, ifRevision), Buffer.from(text));
const read = async (store: Store, key: string) => {
  const [entry] = await store.get([at(key)]);
  return entry && Buffer.from(entry.value).toString();
};
const watch = (store: Store, collection = 'things') =>
  following(
    createInformer(
      (sink) => store.follow(collection, sink),
      (entry) => Buffer.from(entry.value).toString(),
    ),
  );

async function setUp(backend: string, overrides: Partial<ServiceContext> = {}) {
  const context = await createTestContext(overrides);
  const url = backend === 'etcd' ? `${etcd?.url}/${randomUUID()}` : '';
  const replica = async () => closing(await start(context, { store: url }));
  const open = async () => closing(await openBackend({ store: url }, context));
  return { context, replica, open, store: closing(connectStore(context)) };
}

async function running(backend: string) {
  const rig = await setUp(backend);
  return { ...rig, first: await rig.replica() };
}

for (const backend of ['lmdb', 'etcd']) {
  describe.skipIf(backend === 'etcd' && noEtcd)(`storage on ${backend}`, () => {
    test('a write is refused unless the key is at the revision it names', async () => {
      const { store } = await running(backend);
      const created = await store.write([set('a', 'one', 0n)]);
      await expect(store.write([set('a', 'again', 0n)])).rejects.toMatchObject({ code: 'Aborted' });
      const changed = await store.write([set('a', 'two', created)]);
      await expect(store.write([remove(at('a', created))])).rejects.toThrow('things/a');
      expect(changed).toBeGreaterThan(created);
      expect(await read(store, 'a')).toBe('two');
    });

    test('a transaction lands whole or not at all, whatever happens to its neighbours', async () => {
      const { store } = await running(backend);
      const results = await store.commit([
        [set('a', '1')],
        [set('b', '2'), check({ collection: 'things', key: 'a', ifRevision: 0n })],
        [set('c', '3'), remove(at('a'))],
      ]);
      expect(results.map((result) => result.conflict)).toEqual(['', 'things/a', '']);
      expect(await Promise.all(['a', 'b', 'c'].map((key) => read(store, key)))).toEqual([undefined, undefined, '3']);
    });

    test('of many writers racing for one key, exactly one wins', async () => {
      const { store } = await running(backend);
      const results = await Promise.all(Array.from({ length: 30 }, (_, n) => store.commit([[set('a', `${n}`, 0n)]])));
      const winners = results.flatMap(([result], n) => (result?.revision ? [`${n}`] : []));
      expect(winners).toEqual([await read(store, 'a')]);
    });

    test('pages follow key order, within a prefix and a selector', async () => {
      const { store } = await running(backend);
      const keys = ['b/4', 'a/1', 'b/1', 'b/3', 'c/1', 'b/2', 'b/5'];
      await store.commit(keys.map((key) => [put(at(key), Buffer.of(), { tier: key === 'b/2' ? 'db' : 'web' })]));
      const query = { collection: 'things', prefix: 'b/', labelSelector: 'tier=web', limit: 2 };
      const first = await store.list(query);
      const second = await store.list({ ...query, after: 'b/3' });
      expect([first, second].map((page) => [page.entries.map((entry) => entry.key), page.more])).toEqual([
        [['b/1', 'b/3'], true],
        [['b/4', 'b/5'], false],
      ]);
    });

    test('everything acknowledged is there after a restart, and revisions go on rising', async () => {
      const { store, first, replica } = await running(backend);
      const large = 'x'.repeat(1024 * 1024);
      await store.commit(
        Array.from({ length: 2_500 }, (_, n) => [put(at(`ключ/${n}`), Buffer.from(`${n}`), { n: `${n}` })]),
      );
      await store.commit([[set('large/1', large)], [set('large/2', large)]]);
      const last = await store.write([remove(at('ключ/7'))]);
      await first.close();
      await replica();
      const things = await watch(store);
      expect([things.items.size, things.items.get('ключ/2499'), things.items.has('ключ/7')]).toEqual([
        2_501,
        '2499',
        false,
      ]);
      expect(things.items.get('large/2')).toBe(large);
      expect((await store.list({ collection: 'things', labelSelector: 'n=42' })).entries).toHaveLength(1);
      expect(await store.write([set('a', '1')])).toBeGreaterThan(last);
    });

    test('a transaction over the limits, or that writes a key twice, is refused', async () => {
      const { store } = await running(backend);
      const many = (count: number) => Array.from({ length: count }, (_, n) => set(`${n}`, ''));
      await expect(store.write(many(121))).rejects.toThrow('120 keys');
      await expect(store.write([set('a', 'x'.repeat(1_400_000))])).rejects.toMatchObject({ code: 'ResourceExhausted' });
      await expect(store.write([set('a', '1'), set('a', '2')])).rejects.toThrow('twice');
      expect(await store.write(many(120))).toBeGreaterThan(0n);
    });

    test('a lease passes on only when it lapses, and then fences its last holder', async () => {
      const { store } = await running(backend);
      const ask = (holder: string, ttlMs: number, lease = 'job') => store.leases.acquireLease({ lease, holder, ttlMs });
      await ask('a', 60_000, 'long');
      expect(await ask('b', 100, 'long')).toMatchObject({ acquired: false, holder: 'a' });
      const { term } = await ask('a', 100);
      await store.write([set('a', 'by a')], { lease: 'job', term });
      await expect.poll(async () => (await ask('b', 60_000)).acquired).toBe(true);
      expect((await ask('b', 60_000)).term).toBeGreaterThan(term);
      await expect(store.write([set('a', 'late')], { lease: 'job', term })).rejects.toMatchObject({
        code: 'FailedPrecondition',
      });
      expect(await read(store, 'a')).toBe('by a');
    });

    test('a successor in the same seat takes a lease at once', async () => {
      const { store } = await running(backend);
      const ask = (holder: string, seat: string) =>
        store.leases.acquireLease({ lease: 'job', holder, seat, ttlMs: 60_000 });
      await ask('a', 'here');
      expect([(await ask('b', 'there')).acquired, (await ask('c', 'here')).acquired]).toEqual([false, true]);
    });

    test('once the head has moved, a write by the former leader cannot land', async () => {
      const disk = await (await setUp(backend)).open();
      const [former, next] = [await openHead(disk, 100), await openHead(disk, 100)];
      const { term } = await former.leases.acquireLease({ holder: 'former' });
      await expect.poll(async () => (await next.leases.acquireLease({ holder: 'next' })).acquired).toBe(true);
      await expect(former.commit(term, 1n, new Map([['things/a', Buffer.of(1)]]))).rejects.toThrow('no longer leads');
      for await (const [key] of disk.load()) expect.fail(`${key} was written`);
    });

    test('a store of a newer format is refused by name', async () => {
      const { open, replica } = await setUp(backend);
      const disk = await open();
      await disk.commit(undefined, encode(HeadSchema, { formatVersion: FORMAT_VERSION + 1 }), new Map());
      await disk.close();
      await expect(replica()).rejects.toThrow(
        `format version ${FORMAT_VERSION + 1}, and this Berth reads up to version 1`,
      );
    });
  });
}

test.skipIf(noEtcd)(
  'a standby takes over with everything the leader acknowledged, and followers carry on',
  async () => {
    const { store, replica } = await setUp('etcd', { leaseTtlMs: 2_000 });
    const leader = await replica();
    await leader.ready();
    const standby = await replica();
    const things = await watch(store);
    await store.write([set('a', 'before')]);
    expect(standby.health().leading).toBe(false);
    await leader.close();
    await things.reach(await store.write([set('b', 'after')]));
    expect(Object.fromEntries(things.items)).toEqual({ a: 'before', b: 'after' });
  },
);

test.skipIf(noEtcd)('a full etcd refuses writes by name, is still read, and takes writes once emptied', async () => {
  const small = closing(await startServer('etcd', { args: [`--quota-backend-bytes=${4 * 2 ** 20}`] }));
  const context = await createTestContext();
  const store = closing(connectStore(context));
  await closing(await start(context, { store: small.url, storeCompaction: 'never' })).ready();
  let acknowledged = 0;
  const churn = async () => {
    for (; ; acknowledged++) await store.write([set('a', `${acknowledged + 1}`), set('big', 'x'.repeat(500_000))]);
  };
  await expect(churn()).rejects.toThrow(/etcd at .* is full; run "etcdctl compact"/);
  expect(await read(store, 'a')).toBe(`${acknowledged}`);

  const admin = closing(new Etcd3({ hosts: small.url.replace('etcd:', 'http:') }));
  const { header } = await admin.maintenance.status();
  const { alarms } = await admin.maintenance.alarm({ action: 'Get' });
  await admin.kv.compact({ revision: header.revision, physical: true });
  await admin.maintenance.defragment();
  for (const alarm of alarms) await admin.maintenance.alarm({ ...alarm, action: 'Deactivate' });
  await store.write([set('a', 'mended')]);
});

test.skipIf(noEtcd)('while etcd is full its leader keeps the head, and no standby counts the silence', async () => {
  const own = closing(await startServer('etcd'));
  const disk = closing(await openBackend({ store: own.url, storeCompaction: 'never' }, await createTestContext()));
  const admin = closing(new Etcd3({ hosts: own.url.replace('etcd:', 'http:') }));
  const [leader, standby] = [await openHead(disk, 100), await openHead(disk, 100)];
  const takesOver = async () => (await standby.leases.acquireLease({ holder: 'standby' })).acquired;
  const { term } = await leader.leases.acquireLease({ holder: 'leader' });
  expect(await takesOver()).toBe(false);

  await admin.maintenance.alarm({ action: 'Activate', alarm: 'Nospace', memberID: 1 });
  await expect.poll(() => leader.isSurelyLeading(term)).toBe(false);
  expect(await leader.leases.acquireLease({ holder: 'leader' })).toMatchObject({ acquired: true, term });
  expect(await takesOver()).toBe(false);
  await admin.maintenance.alarm({ action: 'Deactivate', alarm: 'Nospace', memberID: 1 });
  expect(await takesOver()).toBe(false);
  await expect.poll(takesOver).toBe(true);
});

test('the value of a secret reaches followers without crossing the bus', async () => {
  const { store, context } = await running('lmdb');
  const heard: string[] = [];
  context.bus.subscribe('>', ({ data }) => void heard.push(Buffer.from(data).toString('latin1')));
  const secrets = await watch(store, 'secrets');
  await store.write([put({ collection: 'secrets', key: 'a' }, Buffer.from('hunter2')), set('a', 'in the open')]);
  await expect.poll(() => secrets.items.get('a')).toBe('hunter2');
  expect(heard.join()).toContain('in the open');
  expect(heard.join()).not.toContain('hunter2');
});

test('a call without the service token is refused', async () => {
  const { context } = await running('lmdb');
  const stranger = closing(connectStore({ ...context, serviceToken: 'guess' }));
  await expect(read(stranger, 'a')).rejects.toMatchObject({ code: 'Unauthenticated' });
});

test('a second process cannot open the same folder', async () => {
  const { replica } = await running('lmdb');
  await expect(replica()).rejects.toThrow(`is in use (process ${process.pid})`);
});

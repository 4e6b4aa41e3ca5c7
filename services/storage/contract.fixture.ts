import { randomUUID } from 'node:crypto';
import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { BackupEntrySchema } from '../../gen/berth/internal/v1/backup_pb.ts';
import { HeadSchema } from '../../gen/berth/internal/v1/stored_pb.ts';
import { toBinary } from '../../libs/basics/codec/codec.ts';
import { createInformer } from '../../libs/transport/feed/informer.ts';
import type { ServiceContext } from '../../libs/transport/service/service.ts';
import { check, put, remove } from '../../libs/transport/store/operations.ts';
import { epochOf } from '../../libs/transport/store/restores.ts';
import { connectStore, type Store } from '../../libs/transport/store/store.ts';
import { closing, createTestContext, following } from '../../test/support/services.ts';
import type { Backend } from './backends/backend.ts';
import { openBackend } from './backends/open.ts';
import { beginRestore } from './backup/restore.ts';
import { createEnvelopes } from './contents/envelopes.ts';
import { FORMAT_VERSION, openHead } from './leases/head.ts';
import { start } from './main.ts';

export const KEY_CHECK = Buffer.from('any keys');

export const at = (key: string, ifRevision?: bigint) => ({ collection: 'things', key, ifRevision });
export const set = (key: string, text: string, ifRevision?: bigint) => put(at(key, ifRevision), Buffer.from(text));
export const read = async (store: Store, key: string) => {
  const [entry] = await store.get([at(key)]);
  return entry && Buffer.from(entry.value).toString();
};
export const watch = (store: Store, collection = 'things') =>
  following(
    createInformer(
      (sink) => store.follow(collection, sink),
      (entry) => Buffer.from(entry.value).toString(),
    ),
  );

/** A store of its own on `server`, which is empty for LMDB. */
export async function setUp(server: string, overrides: Partial<ServiceContext> = {}) {
  const context = await createTestContext(overrides);
  const url = server && `${server}/${randomUUID()}`;
  const replica = async () => closing(await start(context, { store: url }));
  const open = async () => closing(await openBackend({ store: url }, context));
  return { url, context, replica, open, store: closing(connectStore(context)) };
}

export async function running(server: string) {
  const rig = await setUp(server);
  return { ...rig, first: await rig.replica() };
}

export async function dump(backend: Backend): Promise<Map<string, Buffer>> {
  const all = new Map<string, Buffer>();
  for await (const [path, value] of backend.load()) all.set(path, Buffer.from(value));
  return all;
}

/** What every back end must do. */
export function testContract(server: () => string): void {
  test('a write is refused unless the key is at the revision it names', async () => {
    const { store } = await running(server());
    const created = await store.write([set('a', 'one', 0n)]);
    await expect(store.write([set('a', 'again', 0n)])).rejects.toMatchObject({ code: 'Aborted' });
    const changed = await store.write([set('a', 'two', created)]);
    await expect(store.write([remove(at('a', created))])).rejects.toThrow('things/a');
    expect(changed).toBeGreaterThan(created);
    expect(await read(store, 'a')).toBe('two');
  });

  test('a transaction lands whole or not at all, whatever happens to its neighbours', async () => {
    const { store } = await running(server());
    const results = await store.commit([
      [set('a', '1')],
      [set('b', '2'), check({ collection: 'things', key: 'a', ifRevision: 0n })],
      [set('c', '3'), remove(at('a'))],
    ]);
    expect(results.map((result) => result.conflict)).toEqual(['', 'things/a', '']);
    expect(await Promise.all(['a', 'b', 'c'].map((key) => read(store, key)))).toEqual([undefined, undefined, '3']);
  });

  test('of many writers racing for one key, exactly one wins', async () => {
    const { store } = await running(server());
    const results = await Promise.all(Array.from({ length: 30 }, (_, n) => store.commit([[set('a', `${n}`, 0n)]])));
    const winners = results.flatMap(([result], n) => (result?.revision ? [`${n}`] : []));
    expect(winners).toEqual([await read(store, 'a')]);
  });

  test('pages follow key order, within a prefix and a selector', async () => {
    const { store } = await running(server());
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
    const { store, first, replica } = await running(server());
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
    const { store } = await running(server());
    const many = (count: number) => Array.from({ length: count }, (_, n) => set(`${n}`, ''));
    await expect(store.write(many(121))).rejects.toThrow('120 keys');
    await expect(store.write([set('a', 'x'.repeat(1_400_000))])).rejects.toMatchObject({ code: 'ResourceExhausted' });
    await expect(store.write([set('a', '1'), set('a', '2')])).rejects.toThrow('twice');
    expect(await store.write(many(120))).toBeGreaterThan(0n);
  });

  test('a transaction that creates more than the back end takes at once still has one revision', async () => {
    const { store, first, replica } = await running(server());
    const old = await store.write([set('old', 'before')]);
    const large = [
      ...Array.from({ length: 1_500 }, (_, n) => set(`${n}`, 'x'.repeat(2_000), 0n)),
      set('old', 'after', old),
    ];
    await expect(store.write([...large, check({ ...at('old'), ifRevision: 0n })])).rejects.toThrow('things/old');
    const revision = await store.write(large);
    await first.close();
    await replica();
    const { entries } = await store.list({ collection: 'things', limit: 2_000 });
    expect(entries.map((entry) => entry.revision)).toEqual(Array(1_501).fill(revision));
    const tooMany = Array.from({ length: 10_001 }, (_, n) => set(`more/${n}`, '', 0n));
    await expect(store.write(tooMany)).rejects.toThrow('10000 keys');
  });

  test('a lease passes on only when it lapses, and then fences its last holder', async () => {
    const { store } = await running(server());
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
    const { store } = await running(server());
    const ask = (holder: string, seat: string) =>
      store.leases.acquireLease({ lease: 'job', holder, seat, ttlMs: 60_000 });
    await ask('a', 'here');
    expect([(await ask('b', 'there')).acquired, (await ask('c', 'here')).acquired]).toEqual([false, true]);
  });

  test('once the head has moved, a write by the former leader cannot land', async () => {
    const disk = await (await setUp(server())).open();
    const [former, next] = [await openHead(disk, 100, KEY_CHECK), await openHead(disk, 100, KEY_CHECK)];
    const { term } = await former.leases.acquireLease({ holder: 'former' });
    await expect.poll(async () => (await next.leases.acquireLease({ holder: 'next' })).acquired).toBe(true);
    await expect(former.commit(term, 1n, new Map([['things/a', Buffer.of(1)]]))).rejects.toThrow('no longer leads');
    for await (const [key] of disk.load()) expect.fail(`${key} was written`);
  });

  test('a store of a newer format is refused by name', async () => {
    const { open, replica } = await setUp(server());
    const disk = await open();
    await disk.commit(undefined, toBinary(HeadSchema, { formatVersion: FORMAT_VERSION + 1 }), new Map());
    await disk.close();
    await expect(replica()).rejects.toThrow(
      `format version ${FORMAT_VERSION + 1}, and this Berth reads up to version ${FORMAT_VERSION}`,
    );
  });

  test('a Secret is stored encrypted, and opens only under its own name', async () => {
    const { store, first, open, replica, context } = await running(server());
    await store.write([put({ collection: 'secrets', key: 'a' }, Buffer.from('hunter2'))]);
    await first.close();
    const second = await replica();
    expect(Buffer.from((await store.get([{ collection: 'secrets', key: 'a' }]))[0]?.value ?? []).toString()).toBe(
      'hunter2',
    );
    await second.close();
    const stored = (await dump(await open())).get('secrets/a') ?? Buffer.of();
    expect(stored.includes('hunter2')).toBe(false);
    const { unpack } = createEnvelopes(context.keys);
    expect(Buffer.from(unpack('secrets/a', stored).value).toString()).toBe('hunter2');
    expect(() => unpack('secrets/b', stored)).toThrow('secrets/b is damaged or was altered');
  });

  test('with other keys than its own the store is refused, and nothing is written', async () => {
    const { store, first, open, context, url } = await running(server());
    await store.write([set('a', '1')]);
    await first.close();
    const disk = await open();
    const before = Buffer.from((await disk.readHead()) ?? []);
    await disk.close();
    const keys = { ...context.keys, secret: randomUUID() };
    await expect(start({ ...context, keys }, { store: url })).rejects.toThrow('encrypted with other keys');
    expect(Buffer.from((await (await open()).readHead()) ?? [])).toEqual(before);
  });

  test('a restore that is cut short leaves a store that nothing opens, until it is run again', async () => {
    const { store, first, open, replica, context } = await running(server());
    const before = await store.write([set('old', '1')]);
    await first.close();
    const order = { keys: context.keys, backup: { time: '', revision: 7n }, replace: false };
    const entry = (key: string) =>
      create(BackupEntrySchema, { collection: 'things', key, revision: 7n, value: Buffer.alloc(700_000) });
    let disk = await open();
    await expect(beginRestore(disk, order)).rejects.toThrow('holds data; --replace');
    const interrupted = await beginRestore(disk, { ...order, replace: true });
    for (const key of ['a', 'b']) await interrupted.add(entry(key));
    await disk.close();
    await expect(replica()).rejects.toThrow('holds part of a backup');

    disk = await open();
    const whole = await beginRestore(disk, order);
    await whole.add(entry('c'));
    await whole.finish();
    await disk.close();
    await replica();
    expect([...(await watch(store)).items.keys()]).toEqual(['c']);
    expect(epochOf(await store.write([set('a', '1')]))).toBeGreaterThan(epochOf(before));
  });
}

/** What one that several replicas can share must do besides. */
export function testSharing(server: () => string): void {
  test('a standby takes over with everything the leader acknowledged, and followers carry on', async () => {
    const { store, replica } = await setUp(server(), { leaseTtlMs: 2_000 });
    const leader = await replica();
    await leader.ready();
    const standby = await replica();
    const things = await watch(store);
    await store.write([set('a', 'before')]);
    expect(standby.health().leading).toBe(false);
    await leader.close();
    await things.reach(await store.write([set('b', 'after')]));
    expect(Object.fromEntries(things.items)).toEqual({ a: 'before', b: 'after' });
  });

  test('a store that Berth is running on is not restored over', async () => {
    const { context, open, replica } = await setUp(server(), { leaseTtlMs: 2_000 });
    await (await replica()).ready();
    const order = { keys: context.keys, backup: { time: '', revision: 1n }, replace: true };
    await expect(beginRestore(await open(), order)).rejects.toThrow('Berth is running on');
  });
}

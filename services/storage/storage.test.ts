import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Etcd3 } from 'etcd3';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { EnvelopeSchema, HeadSchema } from '../../gen/berth/internal/v1/stored_pb.ts';
import { toBinary } from '../../libs/basics/codec/codec.ts';
import { put } from '../../libs/transport/store/operations.ts';
import { connectStore } from '../../libs/transport/store/store.ts';
import { lacks, type Server, startServer } from '../../test/support/servers.ts';
import { closing, createTestContext } from '../../test/support/services.ts';
import { openBackend } from './backends/open.ts';
import { createEnvelopes } from './contents/envelopes.ts';
import { KEY_CHECK, read, running, set, setUp, testContract, testSharing, watch } from './contract.fixture.ts';
import { openHead } from './leases/head.ts';
import { start } from './main.ts';

const noEtcd = await lacks('etcd');
let etcd: Server | undefined;
beforeAll(async () => {
  if (!noEtcd) etcd = await startServer('etcd');
});
afterAll(() => etcd?.close());

describe('storage on lmdb', () => testContract(() => ''));

describe.skipIf(noEtcd)('storage on etcd', () => {
  testContract(() => etcd?.url ?? '');
  testSharing(() => etcd?.url ?? '');
});

test("in LMDB's file only pods and events can be read", async () => {
  const { store, context } = await running('');
  const collections = ['pods', 'events', 'secrets', 'credentials', 'operations', 'configmaps', 'one-to-come'];
  await store.write(
    collections.map((collection) => put({ collection, key: 'a' }, Buffer.from(`value in ${collection}`))),
  );
  const file = await readFile(join(context.home, 'storage', 'data.mdb'));
  expect(collections.filter((collection) => file.includes(`value in ${collection}`))).toEqual(['pods', 'events']);
});

test('a store of format 1 is refused, and left as it is', async () => {
  const { open, replica } = await setUp('');
  const old = await open();
  const head = toBinary(HeadSchema, { formatVersion: 1, revision: 1n });
  await old.commit(undefined, head, new Map());
  await old.close();
  await expect(replica()).rejects.toThrow('has format version 1');
  expect(Buffer.compare(await (await open()).readHead(), head)).toBe(0);
});

test('a value that should be encrypted, and is not, is taken for damage', async () => {
  const { unpack } = createEnvelopes((await createTestContext()).keys);
  const plain = toBinary(EnvelopeSchema, { revision: 1n, value: Buffer.from('hunter2') });
  expect(Buffer.from(unpack('events/a', plain).value).toString()).toBe('hunter2');
  expect(() => unpack('credentials/a', plain)).toThrow('the stored credentials/a is damaged or was altered');
});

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
  const [leader, standby] = [await openHead(disk, 100, KEY_CHECK), await openHead(disk, 100, KEY_CHECK)];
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
  const { store, context } = await running('');
  const heard: string[] = [];
  context.bus.subscribe('>', ({ data }) => void heard.push(Buffer.from(data).toString('latin1')));
  const secrets = await watch(store, 'secrets');
  await store.write([put({ collection: 'secrets', key: 'a' }, Buffer.from('hunter2')), set('a', 'in the open')]);
  await expect.poll(() => secrets.items.get('a')).toBe('hunter2');
  expect(heard.join()).toContain('in the open');
  expect(heard.join()).not.toContain('hunter2');
});

test('a call without the service token is refused', async () => {
  const { context } = await running('');
  const stranger = closing(connectStore({ ...context, serviceToken: 'guess' }));
  await expect(read(stranger, 'a')).rejects.toMatchObject({ code: 'Unauthenticated' });
});

test('a second process cannot open the same folder', async () => {
  const { replica } = await running('');
  await expect(replica()).rejects.toThrow(`is in use (process ${process.pid})`);
});

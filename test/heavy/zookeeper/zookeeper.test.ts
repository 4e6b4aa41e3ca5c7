import { randomBytes, randomUUID } from 'node:crypto';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { put, remove } from '../../../libs/transport/store/operations.ts';
import { createKeys } from '../../../libs/transport/trust/keys.ts';
import { accessFor } from '../../../services/storage/backends/access.ts';
import { openBackend } from '../../../services/storage/backends/open.ts';
import { locationOf } from '../../../services/storage/backends/zookeeper/nodes.ts';
import { openSession } from '../../../services/storage/backends/zookeeper/session.ts';
import {
  at,
  dump,
  read,
  running,
  set,
  setUp,
  testContract,
  testSharing,
  watch,
} from '../../../services/storage/contract.fixture.ts';
import type { StoreSettings } from '../../../services/storage/settings.ts';
import { startCluster } from '../../support/cluster.ts';
import { closing, createTestContext, testKeys } from '../../support/services.ts';
import { leads, type Member, startEnsemble } from './ensemble.ts';

const open = async (settings: StoreSettings) => closing(await openBackend(settings, await createTestContext()));
const head = (text: string) => Buffer.from(text);
const one = (value: Uint8Array | undefined) => new Map([['things/a', value]]);

describe('storage on one ZooKeeper', () => {
  let member: Member;
  let close: (() => Promise<void>) | undefined;
  beforeAll(async () => {
    const ensemble = await startEnsemble(1);
    [member, close] = [ensemble.members[0] as Member, ensemble.close];
  });
  afterAll(() => close?.());
  const server = () => `zk://${member.address}`;

  testContract(server);
  testSharing(server);

  test('100,000 objects are written, and all are there for the next leader', async () => {
    const { store, first, replica } = await running(server());
    const value = (n: number) => `${n}`.padEnd(150);
    for (let from = 0; from < 100_000; from += 2_000) {
      const numbers = Array.from({ length: 2_000 }, (_, n) => from + n);
      await store.commit(
        numbers.map((n) => [put({ collection: 'pods', key: `shop/web-${n}` }, Buffer.from(value(n)))]),
      );
    }
    await first.close();
    await (await replica()).ready();
    const { items } = await watch(store, 'pods');
    expect(items.size).toBe(100_000);
    expect([...items].filter(([key, text]) => text !== value(Number(key.slice('shop/web-'.length))))).toEqual([]);
  });

  test('a transaction of many values that together pass 1 MiB lands whole', async () => {
    const { store, first, replica } = await running(server());
    const keys = Array.from({ length: 120 }, (_, n) => `${n}`.padEnd(1_000, '.'));
    await store.write(keys.map((key) => set(key, key.repeat(9))));
    await store.write([remove(at(keys.pop() ?? ''))]);
    await first.close();
    await replica();
    expect(Object.fromEntries((await watch(store)).items)).toEqual(
      Object.fromEntries(keys.map((key) => [key, key.repeat(9)])),
    );
  });

  test('the parts of a large value go with it, and so do those of a commit that was refused', async () => {
    const name = randomUUID();
    const store = `${server()}/${name}`;
    const [disk, large] = [await open({ store }), randomBytes(1_200_000)];
    const session = closing(await openSession(accessFor({ store }, await testKeys), member.address));
    const nodes = async () => (await session.list(`/${name}/data/${locationOf('things/a').slice(0, 2)}`)).length;
    await disk.commit(undefined, head('1'), one(randomBytes(1_200_000)));
    await disk.commit(head('1'), head('2'), one(large));
    expect(await nodes()).toBe(4);
    expect(await disk.commit(head('1'), head('late'), one(randomBytes(1_200_000)))).toBe(false);
    expect(await nodes()).toBe(7);
    expect((await dump(disk)).get('things/a')?.equals(large)).toBe(true);
    expect(await nodes()).toBe(4);
    await disk.commit(head('2'), head('3'), one(undefined));
    expect(await nodes()).toBe(0);
  });

  test('what is written under a user is closed to everyone else', async () => {
    const store = `${server()}/${randomUUID()}`;
    const login = { store, storeUser: 'berth', storePassword: 'a word' };
    expect(await (await open(login)).commit(undefined, head('1'), one(Buffer.of(1)))).toBe(true);
    expect(await (await open(login)).readHead()).toEqual(head('1'));
    await expect(open({ store })).rejects.toThrow('refused Berth; check --store-user');
    await expect(open({ ...login, storePassword: 'guess' })).rejects.toThrow('refused Berth');
  });

  test("over TLS each end must show a certificate of the cluster's authority", async () => {
    // A JVM's first handshake loads its TLS code, and may take longer than Berth waits.
    await expect.poll(() => open({ store: `zks://${member.secureAddress}` }).catch(String)).toBeTypeOf('object');
    const { store, first } = await running(`zks://${member.secureAddress}`);
    await first.ready();
    await store.write([set('a', 'x'.repeat(1_000_000))]);
    const access = accessFor({ store: `zks://${member.secureAddress}` }, await testKeys);
    const [ours, theirs] = [
      await access.identity?.(),
      await accessFor({ store: access.url }, await createKeys()).identity?.(),
    ];
    if (!ours || !theirs) throw new Error('no TLS');
    const dial = (identity: typeof ours) =>
      openSession({ ...access, identity: async () => identity }, member.secureAddress);
    await expect(dial({ ...ours, authority: theirs.authority })).rejects.toThrow(/certificate/);
    await expect(dial({ ...theirs, authority: ours.authority })).rejects.toThrow();
  });

  test('berth up runs on it, and finds its state there after a crash', async () => {
    const cluster = closing(await startCluster({ env: { BERTH_STORE: `${server()}/cluster` } }));
    const spec = { terminationGracePeriodSeconds: 0, containers: [{ name: 'main', command: ['sleep', '600'] }] };
    await cluster.apply(JSON.stringify({ apiVersion: 'v1', kind: 'Pod', metadata: { name: 'one' }, spec }), '--wait');
    await cluster.kill('SIGKILL');
    await cluster.restart();
    expect((await cluster.client.get(kinds.Pod, 'one'))?.status?.phase).toBe('Running');
    expect(await (await open({ store: `${server()}/cluster` })).readHead()).toBeDefined();
  });
});

test('in an ensemble no server gives a stale head, and losing the leader with our session loses nothing', async () => {
  const { members } = closing(await startEnsemble(3));
  await expect.poll(() => members.filter(leads)).toHaveLength(1);
  const leader = members.find(leads) as Member;
  const follower = members.find((member) => member !== leader) as Member;

  // A follower that was frozen has a backlog, and the question reaches it together with that.
  const [writer, reader] = [
    await open({ store: `zk://${leader.address}` }),
    await open({ store: `zk://${follower.address}` }),
  ];
  await writer.commit(undefined, head('0'), new Map());
  for (let round = 0; round < 5; round++) {
    follower.process.child.kill('SIGSTOP');
    await writer.commit(head(`${round}`), head(`${round + 1}`), one(randomBytes(400_000)));
    const asked = reader.readHead();
    follower.process.child.kill('SIGCONT');
    expect(`${await asked}`).toBe(`${round + 1}`);
  }

  const { store, replica } = await setUp(`zk://${members.map(({ address }) => address)}`);
  await (await replica()).ready();
  await store.write([set('a', 'before')]);
  await leader.process.stop('SIGKILL');
  await expect.poll(() => store.write([set('b', 'after')]).catch(() => 0n)).toBeGreaterThan(0n);
  expect([await read(store, 'a'), await read(store, 'b')]).toEqual(['before', 'after']);
  await expect.poll(async () => `${await reader.readHead().catch(String)}`).toBe('5');
});

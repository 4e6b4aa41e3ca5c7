import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { StorageService } from '../../gen/berth/internal/v1/storage_pb.ts';
import { BerthError } from '../../libs/basics/errors/berth-error.ts';
import type { Bus } from '../../libs/transport/bus/bus.ts';
import { createElection } from '../../libs/transport/manager/election.ts';
import { createManager } from '../../libs/transport/manager/manager.ts';
import { announceLeader } from '../../libs/transport/rpc/leader-channel.ts';
import { createRpcServer } from '../../libs/transport/rpc/server.ts';
import { electionFor, servicesOnly } from '../../libs/transport/service/service.ts';
import { put } from '../../libs/transport/store/operations.ts';
import { connectStore } from '../../libs/transport/store/store.ts';
import { lacks, type Server, startServer } from '../../test/support/servers.ts';
import { closing, createTestContext, startTestServices, testLog } from '../../test/support/services.ts';
import { startRelay } from '../../test/support/tls.ts';
import { openBackend } from './backends/open.ts';
import { KEY_CHECK } from './contract.fixture.ts';
import { openHead } from './leases/head.ts';

const create = (key: string) => [put({ collection: 'things', key, ifRevision: 0n }, Buffer.of(1))];

test('a write that landed just before its leader died is not reported as a conflict with itself', async () => {
  const { store: real } = await startTestServices();
  const context = await createTestContext();
  const server = closing(createRpcServer(context));
  let isDying = true;
  server.add(StorageService, servicesOnly(context), {
    get: () => ({}),
    list: () => ({}),
    async commit({ transactions }) {
      const results = await real.commit(transactions.map(({ operations }) => operations));
      if (!isDying) return { results };
      isDying = false;
      throw new BerthError('Unavailable', 'the answer was lost');
    },
  });
  const address = await server.listen('127.0.0.1', 0);
  announceLeader(context.bus, { role: 'storage', address, term: 1n, signal: new AbortController().signal });

  const store = closing(connectStore(context));
  await expect(store.write(create('a'))).rejects.toThrow('may or may not have been made');
  await expect(store.write(create('a'))).rejects.toMatchObject({ code: 'Aborted' });
});

test('a replica that gave up its term does not wait for its own lease to lapse, and others still do', async () => {
  const { store } = await startTestServices();
  const options = { leases: store.leases, lease: 'job', ttlMs: 3_600_000 };
  const election = createElection(options, 'me', testLog);
  const { signal } = new AbortController();
  const first = (await election.win(signal)) ?? 0n;
  expect(await election.win(signal)).toBeGreaterThan(first);
  expect(await store.leases.acquireLease({ ...options, holder: 'you/1', seat: 'you' })).toMatchObject({
    acquired: false,
  });
});

test('a leader that has lost the bus, and still reaches the store, hands over to one that has both', async () => {
  const { store, context } = await startTestServices();
  let isConnected = true;
  function campaign(bus: Bus) {
    const manager = closing(
      createManager({ election: electionFor('job', store, { ...context, bus, leaseTtlMs: 300 }), setup() {} }),
    );
    manager.run();
    return manager;
  }
  const first = campaign({ ...context.bus, isConnected: () => isConnected });
  await first.leading();
  const second = campaign(context.bus);
  isConnected = false;
  await second.leading();
  expect(first.health().leading).toBe(false);
});

describe.skipIf(await lacks('etcd'))('on etcd', () => {
  let etcd: Server;
  beforeAll(async () => {
    etcd = await startServer('etcd');
  });
  afterAll(() => etcd.close());
  const open = async (store: string) => closing(await openBackend({ store }, await createTestContext()));

  test('a member that goes silent in the middle of a write is left for another, and the write counts once', async () => {
    const direct = etcd.url.replace('etcd://', '');
    const relay = closing(await startRelay(direct));
    const backend = await open(`etcd://${relay.address},${direct}/${randomUUID()}`);
    const [one, two] = [Buffer.from('one'), Buffer.from('two')];
    relay.dropAnswers();
    expect(await backend.commit(undefined, one, new Map())).toBe(true);

    // With time stopped, the member that is asked first is the only one, however slow its disk.
    vi.useFakeTimers({ toFake: ['setTimeout'] });
    onTestFinished(() => void vi.useRealTimers());
    expect(await backend.commit(one, two, new Map([['things/a', Buffer.from('after the silence')]]))).toBe(true);
    vi.useRealTimers();
    expect(relay.captured().includes('after the silence')).toBe(false);
    expect(await backend.commit(one, Buffer.from('late'), new Map())).toBe(false);
  });

  test("the other services' leases run out beside storage's own, and not after it", async () => {
    const url = `${etcd.url}/${randomUUID()}`;
    let nowMs = 0;
    const [former, successor] = [await open(url), await open(url)];
    const clock = vi.spyOn(performance, 'now').mockImplementation(() => nowMs);
    onTestFinished(() => clock.mockRestore());
    const first = await openHead(former, 5_000, KEY_CHECK);
    await first.leases.acquireLease({ holder: 'a/1' });
    const second = await openHead(successor, 5_000, KEY_CHECK);

    nowMs = 1_999;
    expect(first.mayRenewLeases()).toBe(true);
    nowMs = 2_000;
    expect(first.mayRenewLeases()).toBe(false);
    nowMs = 5_000;
    expect(await second.leases.acquireLease({ holder: 'b/1' })).toMatchObject({ acquired: true });
    expect(second.formerRenewalsEndedAtMs()).toBe(2_000);
  });
});

import { expect, test } from 'vitest';
import { FeedService } from '../../../gen/berth/internal/v1/feed_pb.ts';
import { LeaseService } from '../../../gen/berth/v1/lease_service_pb.ts';
import { closing, testLog as log } from '../../../test/support/services.ts';
import { createDeferred, untilAborted } from '../../basics/async/wait.ts';
import { BerthError } from '../../basics/errors/berth-error.ts';
import { createMemoryBus } from '../bus/memory-bus.ts';
import { createChannel } from './channel.ts';
import { createClient } from './client.ts';
import { announceLeader, createLeaderChannel } from './leader-channel.ts';
import { createRpcServer, type Handlers } from './server.ts';

type Given = Partial<Handlers<typeof LeaseService, string> & Handlers<typeof FeedService, string>>;

async function serve(handlers: Given) {
  const server = closing(createRpcServer({ log }));
  server.add(LeaseService, (token) => token, handlers as Required<Given>);
  server.add(FeedService, (token) => token, handlers as Required<Given>);
  const address = await server.listen('127.0.0.1', 0);
  const channel = closing(createChannel({ address, token: 'me' }));
  return { server, address, leases: createClient(LeaseService, channel), feeds: createClient(FeedService, channel) };
}

test('a handler is told who calls', async () => {
  const { leases } = await serve({ acquireLease: (_request, { caller }) => ({ holder: caller }) });
  expect((await leases.acquireLease({})).holder).toBe('me');
  expect((await leases.acquireLease({}, { token: 'other' })).holder).toBe('other');
});

test('an error keeps its code and its text', async () => {
  const message = 'no "ключ"\n100% gone';
  const { leases } = await serve({ acquireLease: () => Promise.reject(new BerthError('NotFound', message)) });
  await expect(leases.acquireLease({})).rejects.toMatchObject({ name: 'BerthError', code: 'NotFound', message });
});

test('a call that outlasts its deadline fails', async () => {
  const { leases } = await serve({ acquireLease: (_request, { signal }) => untilAborted(signal).then(() => ({})) });
  await expect(leases.acquireLease({}, { timeoutMs: 30 })).rejects.toMatchObject({ code: 'DeadlineExceeded' });
});

test('a stream delivers all it sent before it failed', async () => {
  const { feeds } = await serve({
    async *sync() {
      for (let revision = 1n; revision <= 100n; revision++) yield { revision };
      throw new BerthError('Aborted', 'enough');
    },
  });
  let last = 0n;
  const read = async () => {
    for await (const { revision } of feeds.sync({})) last = revision;
  };
  await expect(read()).rejects.toMatchObject({ code: 'Aborted' });
  expect(last).toBe(100n);
});

test('a reader that leaves stops the stream', async () => {
  const stopped = createDeferred<string>();
  const { feeds } = await serve({
    async *sync() {
      try {
        while (true) yield { entries: [{ value: new Uint8Array(10_000) }] };
      } finally {
        stopped.resolve('stopped');
      }
    },
  });
  for await (const _first of feeds.sync({})) break;
  expect(await stopped.promise).toBe('stopped');
});

test('a busy port gets a plain message', async () => {
  const { address } = await serve({});
  const listening = closing(createRpcServer({ log })).listen('127.0.0.1', Number(address.split(':')[1]));
  await expect(listening).rejects.toThrow(`cannot listen on ${address}: another program is using that port`);
});

test('calls follow the leader from one replica to the next', async () => {
  const bus = closing(createMemoryBus({ log }));
  const leases = createClient(LeaseService, closing(createLeaderChannel({ bus, serviceToken: '' }, 'job')));
  for (const holder of ['first', 'second']) {
    const answer = leases.acquireLease({});
    const { server, address } = await serve({ acquireLease: () => ({ holder }) });
    const term = new AbortController();
    announceLeader(bus, { role: 'job', address, term: 1n, signal: term.signal });
    expect((await answer).holder).toBe(holder);
    term.abort();
    await server.close();
  }
});

test('calls that wait for a frozen leader move to its successor', async () => {
  const bus = closing(createMemoryBus({ log }));
  const channel = closing(createLeaderChannel({ bus, serviceToken: '' }, 'job'));
  let waiting = 0;
  const freeze = (signal: AbortSignal) => {
    waiting++;
    return untilAborted(signal).then(() => ({}));
  };
  const frozen = await serve({
    acquireLease: (_request, { signal }) => freeze(signal),
    async *sync(_request, { signal }) {
      yield await freeze(signal);
    },
  });
  const firstTerm = new AbortController();
  announceLeader(bus, { role: 'job', address: frozen.address, term: 1n, signal: firstTerm.signal });
  const answer = createClient(LeaseService, channel).acquireLease({});
  const streamed = createClient(FeedService, channel).sync({})[Symbol.asyncIterator]().next();
  await expect.poll(() => waiting).toBe(2);

  firstTerm.abort();
  const { address } = await serve({ acquireLease: () => ({ holder: 'successor' }) });
  announceLeader(bus, { role: 'job', address, term: 2n, signal: new AbortController().signal });
  await expect(streamed).rejects.toMatchObject({ code: 'Unavailable' });
  expect((await answer).holder).toBe('successor');
});

import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { expect, test, vi } from 'vitest';
import { FeedService } from '../../../gen/berth/internal/v1/feed_pb.ts';
import { LeaseService } from '../../../gen/berth/v1/lease_service_pb.ts';
import { freePort } from '../../../test/support/ports.ts';
import { closing, testLog as log, testKeys } from '../../../test/support/services.ts';
import { startRelay, testIdentity } from '../../../test/support/tls.ts';
import { createDeferred } from '../../basics/async/wait.ts';
import { BerthError } from '../../basics/errors/berth-error.ts';
import { parseEndpoints } from '../../basics/net/address.ts';
import { createMemoryBus } from '../bus/memory-bus.ts';
import type { Identity } from '../trust/identity.ts';
import { createKeys } from '../trust/keys.ts';
import { fetchAuthority, fingerprintOf } from '../trust/pinning.ts';
import { keepCertificate } from '../trust/renewal.ts';
import { type ChannelOptions, createChannel } from './channel.ts';
import { createClient } from './client.ts';
import { announceLeader, createLeaderChannel } from './leader-channel.ts';
import { createRpcServer, type Handlers } from './server.ts';

const DAY_MS = 86_400_000;
const { authority } = await testKeys;
const ca = authority.certificate;

async function serve(identity: Identity | undefined, { isPublic = true, name = 'server' } = {}) {
  const server = closing(createRpcServer({ log, identity }, { isPublic }));
  const tokens: string[] = [];
  const resumed = createDeferred();
  const leases: Handlers<typeof LeaseService> = {
    acquireLease: () => ({ holder: name }),
    releaseLease() {
      throw new BerthError('Unavailable', 'cut off');
    },
  };
  server.add(LeaseService, (token) => tokens.push(token), leases);
  server.add(FeedService, () => {}, {
    async *sync() {
      yield {};
      await resumed.promise;
      yield {};
    },
  });
  return { server, tokens, resume: resumed.resolve, address: await server.listen('127.0.0.1', 0) };
}

const dial = (options: Omit<ChannelOptions, 'token'>) => closing(createChannel({ ...options, token: 'hush' }));
const ask = async (options: Omit<ChannelOptions, 'token'>) =>
  (await createClient(LeaseService, dial(options)).acquireLease({})).holder;

/** An identity issued while this process's clock was off. */
async function issuedAt(offsetMs: number): Promise<Identity> {
  const clock = vi.spyOn(Date, 'now').mockReturnValue(Date.now() + offsetMs);
  return testIdentity().finally(() => clock.mockRestore());
}

test.each([
  ['127.0.0.1:1', false],
  ['localhost:1', false],
  ['[::1]:1', false],
  ['tls://127.0.0.1:1', true],
  ['10.0.0.1:1', true],
  ['127.0.0.1.example:1', true],
  ['127.0.0.999:1', true],
])('whether %s means TLS: %s', (address, secure) => {
  expect(parseEndpoints(address)).toMatchObject([{ secure, port: 1 }]);
});

test.each(['', 'host', 'host:99999', 'https://host:1', 'a:1,'])('%j is not an address', (address) => {
  expect(() => parseEndpoints(address)).toThrow('expected host:port');
});

test('the public server is reached through a forwarded port, under a name that its certificate lacks', async () => {
  const { address, tokens } = await serve(await testIdentity());
  const relay = closing(await startRelay(address));
  expect(await ask({ address: relay.address.replace('127.0.0.1', 'localhost'), ca })).toBe('server');
  expect(tokens).toEqual(['hush']);
});

test("a service answers only the cluster's own certificates", async () => {
  const identity = await testIdentity();
  const { address, tokens } = await serve(identity, { isPublic: false });
  const stranger = { ...(await testIdentity({ keys: await createKeys() })), ca };
  await expect(ask({ address, ca })).rejects.toMatchObject({ code: 'Unavailable' });
  await expect(ask({ address, identity: stranger })).rejects.toMatchObject({ code: 'Unavailable' });
  expect(tokens).toEqual([]);
  expect(await ask({ address, identity })).toBe('server');
});

test.each<[string, () => Promise<Identity>]>([
  ['from another CA', async () => testIdentity({ keys: await createKeys() })],
  ['has expired', () => issuedAt(-31 * DAY_MS)],
  ['not valid yet', () => issuedAt(3 * DAY_MS)],
  [
    "not the control plane's",
    async () => {
      const order = { commonName: 'nats', names: ['127.0.0.1'], lifetimeMs: DAY_MS };
      return { ...closing(await keepCertificate({ authority, order, log })), ca };
    },
  ],
])('no token goes to a server whose certificate is refused: %s', async (reason, identity) => {
  const { address, tokens } = await serve(await identity());
  await expect(ask({ address, ca })).rejects.toThrow(reason);
  expect(tokens).toEqual([]);
});

test('TLS at only one end is explained', async () => {
  const [plain, secure] = [await serve(undefined), await serve(await testIdentity())];
  await expect(ask({ address: `tls://${plain.address}`, ca })).rejects.toThrow('does not speak TLS');
  await expect(ask({ address: secure.address.replace('tls://', '') })).rejects.toThrow(`use ${secure.address}`);
  await expect(ask({ address: secure.address })).rejects.toThrow('no CA is known');
});

async function callLeaderAt(address: string) {
  const bus = closing(createMemoryBus({ log }));
  announceLeader(bus, { role: 'job', address, term: 1n, signal: new AbortController().signal });
  const caller = { bus, serviceToken: 'secret', identity: await testIdentity(), allowsPlain: true };
  return createClient(LeaseService, closing(createLeaderChannel(caller, 'job'))).acquireLease({}, { timeoutMs: 1_000 });
}

test("a service on loopback sends no token to a plain program at its leader's address", async () => {
  const { address, tokens } = await serve(undefined);
  await expect(callLeaderAt(address)).rejects.toThrow();
  expect(tokens).toEqual([]);
});

test('a service on loopback does not join a control plane that others must reach', async () => {
  await expect(callLeaderAt('leader.invalid:1')).rejects.toThrow('listens beyond loopback and this process does not');
});

test('clocks that differ by a day, either way, cut nobody off', async () => {
  const [behind, ahead] = [await issuedAt(-DAY_MS), await issuedAt(DAY_MS)];
  expect(await ask({ ...(await serve(behind, { isPublic: false })), identity: ahead })).toBe('server');
  expect(await ask({ ...(await serve(ahead, { isPublic: false })), identity: behind })).toBe('server');
});

test('calls go on, old and new, after the first certificates have expired', async () => {
  const identity = await testIdentity({ lifetimeMs: 3_000 });
  const expiryMs = Date.parse(new X509Certificate(identity.current().certificate).validTo) + 1_000;
  const { address, resume } = await serve(identity, { isPublic: false });
  const madeEarly = createClient(LeaseService, dial({ address, identity }));
  const stream = createClient(FeedService, dial({ address, identity })).sync({})[Symbol.asyncIterator]();
  await stream.next();
  await vi.waitUntil(() => Date.now() > expiryMs, { timeout: 10_000 });
  expect((await madeEarly.acquireLease({})).holder).toBe('server');
  resume();
  expect([(await stream.next()).done, (await stream.next()).done]).toEqual([false, true]);
});

test('a CA is fetched by its fingerprint, from whichever address answers', async () => {
  const { address } = await serve(await testIdentity());
  const [dead, pin] = [`127.0.0.1:${await freePort()}`, fingerprintOf(ca)];
  expect(await ask({ address, ca: await fetchAuthority(`${dead},${address}`, pin) })).toBe('server');
  await expect(fetchAuthority(`${dead},${address}`, '0'.repeat(64))).rejects.toThrow(`its CA is ${pin}`);
  await expect(fetchAuthority(dead, pin)).rejects.toMatchObject({ code: 'Unavailable' });
  await expect(fetchAuthority((await serve(undefined)).address, pin)).rejects.toThrow('does not speak TLS');
  await expect(fetchAuthority(address, 'sha256:12')).rejects.toThrow('64 hex digits');
});

test('a client passes over replicas that are dead or silent, and moves on when its own goes', async () => {
  const identity = await testIdentity();
  const [first, second] = [await serve(identity, { name: 'first' }), await serve(identity, { name: 'second' })];
  const silent = createServer((socket) => socket.on('error', () => {})).listen(0, '127.0.0.1');
  await once(closing(silent), 'listening');
  const useless = [await freePort(), (silent.address() as AddressInfo).port].map((port) => `tls://127.0.0.1:${port}`);
  const leases = createClient(LeaseService, dial({ address: [...useless, first.address, second.address].join(), ca }));
  const used = (await leases.acquireLease({})).holder === 'first' ? first : second;
  await used.server.close();
  await expect.poll(async () => (await leases.acquireLease({})).holder).toBe(used === first ? 'second' : 'first');
});

test('a call that was cut off is not sent again to another replica', async () => {
  const replicas = [await serve(undefined), await serve(undefined)];
  const leases = createClient(LeaseService, dial({ address: replicas.map(({ address }) => address).join() }));
  await expect(leases.releaseLease({})).rejects.toThrow('cut off');
  expect(replicas.flatMap(({ tokens }) => tokens)).toHaveLength(1);
});

import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { type AddressInfo, connect, createServer } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { PeerLink } from './link.ts';
import { createTransferKeys, secureAsDestination, secureAsSource } from './secure.ts';

/** The two ends of a TCP connection. */
async function connection() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const destination = connect((server.address() as AddressInfo).port, '127.0.0.1');
  const [source] = await once(server, 'connection');
  onTestFinished(() => void [server.close(), source.destroy(), destination.destroy()]);
  return { source, destination };
}

test('two agents that hold the pinned keys talk over TLS 1.3', async () => {
  const [ours, theirs] = [createTransferKeys(), createTransferKeys()];
  const { source, destination } = await connection();
  const [near, far] = await Promise.all([
    secureAsDestination(destination, ours.secretWith(theirs.publicKey, 'pv')),
    secureAsSource(source, theirs.secretWith(ours.publicKey, 'pv')),
  ]);
  expect(near.getProtocol()).toBe('TLSv1.3');
  const bytes = randomBytes(1 << 20);
  const [, frame] = await Promise.all([
    new PeerLink(far).send({ case: 'data', value: { offset: 2 ** 45 } }, bytes),
    new PeerLink(near).receive('data'),
  ]);
  expect(frame.value.offset).toBe(2 ** 45);
  expect(frame.bytes.equals(bytes)).toBe(true);
});

test.each(['key', 'volume'])('an agent with another %s is refused by both ends', async (wrong) => {
  const [ours, theirs, pinned] = [createTransferKeys(), createTransferKeys(), createTransferKeys()];
  const { source, destination } = await connection();
  const expected =
    wrong === 'key' ? theirs.secretWith(pinned.publicKey, 'pv') : theirs.secretWith(ours.publicKey, 'other');
  const ends = await Promise.allSettled([
    secureAsDestination(destination, ours.secretWith(theirs.publicKey, 'pv')),
    secureAsSource(source, expected),
  ]);
  expect(ends).toMatchObject(Array(2).fill({ reason: { message: expect.stringContaining('did not prove its key') } }));
});

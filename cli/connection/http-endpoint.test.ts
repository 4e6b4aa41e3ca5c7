import { once } from 'node:events';
import type { AddressInfo } from 'node:net';
import { createServer } from 'node:tls';
import { expect, onTestFinished, test, vi } from 'vitest';
import { type Identity, serverOptionsOf } from '../../libs/transport/trust/identity.ts';
import { createKeys } from '../../libs/transport/trust/keys.ts';
import { closing, testKeys } from '../../test/support/services.ts';
import { testIdentity } from '../../test/support/tls.ts';
import { findHttpEndpoint } from './http-endpoint.ts';

const ca = (await testKeys).authority.certificate;

/** Its certificate names 127.0.0.1, and not localhost. */
async function portOf(identity: Identity): Promise<number> {
  const server = closing(createServer(serverOptionsOf(identity), (socket) => socket.on('error', () => {})));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return (server.address() as AddressInfo).port;
}

test('a name that does not work from here gives way to the host that the client dials', async () => {
  const port = await portOf(await testIdentity());
  const found = await findHttpEndpoint(`https://localhost:${port}/a/b.git`, { address: 'tls://127.0.0.1:1', ca });
  expect(found).toEqual({ url: `https://127.0.0.1:${port}/a/b.git`, ca });
});

test("a proxy with a certificate of its own is left to the system's CAs", async () => {
  const url = `https://127.0.0.1:${await portOf(await testIdentity({ keys: await createKeys() }))}/a`;
  expect(await findHttpEndpoint(url, { address: 'tls://127.0.0.1:1', ca })).toEqual({ url });
});

test('a name that the certificate lacks is pointed out', async () => {
  const warn = vi.spyOn(console, 'error').mockImplementation(() => {});
  onTestFinished(() => warn.mockRestore());
  const url = `https://localhost:${await portOf(await testIdentity())}/a`;
  expect(await findHttpEndpoint(url, { address: 'tls://localhost:1', ca })).toEqual({ url, ca });
  expect(warn).toHaveBeenCalledWith(expect.stringContaining('--tls-name localhost'));
});

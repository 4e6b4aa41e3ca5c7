import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { expect, test } from 'vitest';
import { closing, temporaryFolder } from '../../../test/support/services.ts';
import { connect } from './client.ts';

test('a server that takes the connection and never answers is named in plain words', async () => {
  const server = closing(createServer((socket) => socket.on('error', () => {})).listen(0, '127.0.0.1'));
  await once(server, 'listening');
  const address = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  const client = closing(await connect({ home: await temporaryFolder(), address, token: 'any' }));
  await expect(client.resources.delete({}, { timeoutMs: 50 })).rejects.toMatchObject({
    code: 'DeadlineExceeded',
    message: expect.stringContaining(`Berth at ${address} did not answer in time`),
  });
});

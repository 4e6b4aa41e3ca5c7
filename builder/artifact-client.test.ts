import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { temporaryFolder } from '../test/support/services.ts';
import { createArtifactClient } from './artifact-client.ts';

async function depotOn(...replicas: RequestListener[]) {
  const urls: string[] = [];
  for (const replica of replicas) {
    const server = createServer(replica);
    await once(server.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => void server.close());
    urls.push(`http://127.0.0.1:${(server.address() as AddressInfo).port}`);
  }
  return { artifacts: createArtifactClient(urls, 'token'), file: join(await temporaryFolder(), 'file') };
}

const answering =
  (status: number, body = ''): RequestListener =>
  (_request, response) =>
    response.writeHead(status).end(body);

test('a download goes on to the replica that can serve it, and one that broke off is then asked last', async () => {
  const dying = vi.fn<RequestListener>((request, response) => {
    response.writeHead(200).write('half of something longer', () => request.socket.destroy());
  });
  const { artifacts, file } = await depotOn(dying, answering(503), answering(404), answering(200, 'whole'));
  await artifacts.download('/source', file);
  expect(await readFile(file, 'utf8')).toBe('whole');
  await artifacts.post('/report', {});
  expect(dying).toHaveBeenCalledOnce();
});

test('a build without a cache does not wait for a server that is frozen', async () => {
  const { artifacts, file } = await depotOn(answering(404), () => {});
  await expect(artifacts.download('/cache', file, { optional: true })).rejects.toMatchObject({ code: 'NotFound' });
});

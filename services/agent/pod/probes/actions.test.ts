import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { create, type MessageInitShape } from '@bufbuild/protobuf';
import { expect, onTestFinished, test } from 'vitest';
import { ProbeSchema } from '../../../../gen/berth/v1/container_pb.ts';
import { createRpcServer } from '../../../../libs/transport/rpc/server.ts';
import { freePort } from '../../../../test/support/ports.ts';
import { closing, testLog } from '../../../../test/support/services.ts';
import { runAction } from './actions.ts';

function probe(port: number, action: MessageInitShape<typeof ProbeSchema>, timeoutMs = 30_000) {
  const target = {
    addressOf: () => ({ host: '127.0.0.1', port }),
    instance: { exec: () => expect.unreachable() },
  };
  return runAction(create(ProbeSchema, action), target, { signal: new AbortController().signal, timeoutMs });
}

async function serve(): Promise<number> {
  const elsewhere = `http://127.0.0.1:${await freePort()}/`;
  const server = createServer(({ url = '', headers }, response) => {
    const location = { '/to-bad': '/500', '/loop': '/loop', '/away': elsewhere }[url];
    if (location) response.writeHead(302, { location }).end();
    else if (url === '/host') response.writeHead(headers.host === 'shop.test' ? 200 : 421).end();
    else if (url !== '/silent') response.writeHead(Number(url.slice(1))).end();
  }).listen(0, '127.0.0.1');
  onTestFinished(() => void server.close().closeAllConnections());
  await once(server, 'listening');
  return (server.address() as AddressInfo).port;
}

test.each([
  ['/200', undefined],
  ['399', undefined],
  ['/400', 'HTTP status 400'],
  ['/to-bad', 'HTTP status 500'],
  ['/away', undefined],
  ['/loop', 'more than 10 redirects'],
  ['/host', undefined],
])('an HTTP probe of %s gives %s', async (path, failure) => {
  const httpHeaders = [{ name: 'Host', value: 'shop.test' }];
  expect(await probe(await serve(), { httpGet: { path, httpHeaders } })).toBe(failure);
});

test('a server that does not answer fails at the timeout', async () => {
  expect(await probe(await serve(), { httpGet: { path: '/silent' } }, 50)).toBe('no answer within 0.05 s');
});

test('a TCP probe passes only while something listens', async () => {
  expect(await probe(await serve(), { tcpSocket: {} })).toBeUndefined();
  expect(await probe(await freePort(), { tcpSocket: {} })).toContain('ECONNREFUSED');
});

test('a gRPC probe passes only on SERVING', async () => {
  const server = closing(createRpcServer({ log: testLog }));
  const port = Number((await server.listen('127.0.0.1', 0)).split(':')[1]);
  expect(await probe(port, { grpc: {} })).toBeUndefined();
  expect(await probe(port, { grpc: { service: 'unknown' } })).toContain('NOT_FOUND');
  server.reportHealth(() => ({ problems: ['unwell'] }));
  await expect.poll(() => probe(port, { grpc: {} })).toBe('gRPC health is NOT_SERVING');
});

test("a probe that names a host goes there, and not to the pod's address", async () => {
  const [closed, elsewhere] = [await freePort(), { host: '127.0.0.1', port: String(await serve()) }];
  expect(await probe(closed, { httpGet: { ...elsewhere, path: '/200' } })).toBeUndefined();
  expect(await probe(closed, { tcpSocket: elsewhere })).toBeUndefined();
  expect(await probe(closed, { tcpSocket: { port: elsewhere.port } })).toContain('ECONNREFUSED');
});

import { once } from 'node:events';
import { createServer, connect as dial, type Socket } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { TokenService } from '../../gen/berth/v1/token_service_pb.ts';
import { connect } from '../../libs/client/berth/client.ts';
import { readContext, saveContext } from '../../libs/client/berth/contexts.ts';
import { findCluster } from '../../libs/client/berth/find-cluster.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { createChannel } from '../../libs/transport/rpc/channel.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { startCheckout } from '../support/apps.ts';
import { environmentFor, runBerth, startCluster } from '../support/cluster.ts';
import { expectRun } from '../support/outcomes.ts';
import { closing, temporaryFolder } from '../support/services.ts';

const CHALLENGE = 'HTTP/1.1 401 Who\r\nWWW-Authenticate: Basic realm="Berth"\r\nContent-Length: 0\r\n\r\n';

/** Another program on a port, which notes all that it is sent. */
async function occupy(port: number, serve: (socket: Socket, first: Buffer) => unknown) {
  const heard: string[] = [];
  const server = createServer((socket) => {
    onTestFinished(() => void socket.destroy());
    socket.on('error', () => {}).on('data', (data) => heard.push(data.toString('latin1')));
    socket.once('data', (first) => serve(socket, first));
  });
  onTestFinished(() => void server.close());
  await once(server.listen(port, '127.0.0.1'), 'listening');
  return { heard, port: server.address().port };
}

test('on loopback a token goes to Berth, and to no other program that has its port', async () => {
  const cluster = closing(await startCluster());
  const { address, token, ca } = await findCluster({ home: cluster.home });
  const plain = closing(createChannel({ address, token }));
  const { httpUrl } = await createClient(TokenService, plain).getIdentity({});
  const httpPort = Number(new URL(httpUrl).port);

  const home = await temporaryFolder();
  const elsewhere = (args: string[], input?: string) => runBerth(environmentFor(home), args, input);
  await saveContext(home, 'bare', { address, token });
  await expectRun(elsewhere(['--context', 'bare', 'get', 'nodes']), 0);
  await expectRun(elsewhere(['login', address, '--name', 'new'], `${token}x`), 1);
  await expectRun(elsewhere(['login', address, '--name', 'new'], token), 0);
  expect((await readContext(home, 'new')).ca).toBe(ca);
  expect((await cluster.berth('dashboard', '--print')).stdout).toContain(`${httpUrl}/#code=`);

  const here = await startCheckout(cluster);
  await expectRun(here.berth('app', 'create', 'hello'), 0);
  const remoteUrl = async () => (await here.git('remote', 'get-url', 'berth')).stdout.trim();
  const secureUrl = await remoteUrl();
  expect(secureUrl).toMatch(/^https:/);
  await here.git('remote', 'set-url', 'berth', secureUrl.replace('https:', 'http:'));
  await expectRun(here.git('ls-remote', 'berth'), 0, 'is moved to');
  expect(await remoteUrl()).toBe(secureUrl);
  await expectRun(here.git('ls-remote', 'berth'), 0);
  const helper = (await here.git('config', '--get-urlmatch', 'credential.helper', httpUrl)).stdout.trim();
  const overPlainHttp = (port: number) =>
    here.git('-c', `credential.helper=${helper}`, 'ls-remote', `http://127.0.0.1:${port}/default/hello.git`);

  // It has Berth answer a TLS handshake, and keeps plain requests for itself.
  const relay = await occupy(0, (socket, first) => {
    if (first[0] !== 0x16) return socket.write(CHALLENGE);
    const berth = dial(httpPort, '127.0.0.1').on('error', () => {});
    berth.write(first);
    return socket.pipe(berth).pipe(socket);
  });
  await expectRun(overPlainHttp(relay.port), 128, 'gets no token');

  await cluster.kill('SIGTERM');
  const onApi = await occupy(Number(address.split(':')[1]), (socket) => socket.end(CHALLENGE));
  const onHttp = await occupy(httpPort, (socket) => socket.end(CHALLENGE));
  const refused = { code: 1, stderr: expect.stringContaining('was sent no token') };
  expect(await cluster.berth('get', 'nodes')).toMatchObject(refused);
  expect(await elsewhere(['login', address], token)).toMatchObject(refused);
  for (const choice of [
    { home, context: 'bare' },
    { home, context: 'new' },
    { home, address, token },
  ]) {
    await expect(closing(await connect(choice)).list(kinds.Node)).rejects.toThrow('was sent no token');
  }
  await expectRun(here.git('ls-remote', 'berth'), 128);
  await expectRun(overPlainHttp(httpPort), 128);

  // gRPC compresses its headers, so the sign of safety there is that nothing but handshakes came.
  expect(new Set(onApi.heard.map((data) => data[0]))).toEqual(new Set(['\x16']));
  for (const { heard } of [relay, onHttp]) {
    expect(heard.join()).toContain('GET /default/hello.git');
    expect(heard.join()).not.toMatch(/authorization/i);
  }
});

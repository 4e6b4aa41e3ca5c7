import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { request } from 'node:https';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { create } from '@bufbuild/protobuf';
import { expect, test } from 'vitest';
import { FeedService } from '../../gen/berth/internal/v1/feed_pb.ts';
import { CertificateService } from '../../gen/berth/internal/v1/routes_pb.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { createChannel } from '../../libs/transport/rpc/channel.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { remove } from '../../libs/transport/store/operations.ts';
import { freePort } from '../../test/support/ports.ts';
import { closing } from '../../test/support/services.ts';
import { backend, httpPod, listening, podSaying, selfSigned, startNetwork } from './router.fixture.ts';

/** Answers only after the client has finished sending, so it needs half-closed connections to work. */
const shouting = () =>
  listening(
    createServer({ allowHalfOpen: true }, (socket) => {
      let heard = '';
      socket.on('data', (data) => (heard += data)).on('end', () => socket.end(heard.toUpperCase()));
    }),
  );
const say = (port: number, host = '127.0.0.1') => text(connect(port, host).end('hi')).catch((error) => error.code);

async function fetchSecure(port: number | undefined, servername: string, ca: Buffer) {
  const sent = request({ host: '127.0.0.1', port, servername, ca, agent: false, headers: { host: servername } });
  return text((await once(sent.end(), 'response'))[0]);
}

const shop = {
  rules: [{ host: 'shop.example', http: { paths: [{ path: '/', pathType: 'Prefix', backend: backend('web') }] } }],
  tls: [{ hosts: ['shop.example'] }, { hosts: ['shop.example'], secretName: 'shop' }],
};

test("a Service's ports carry TCP past a dead pod, and close with the Service", async () => {
  const network = await startNetwork();
  const [routerPort, nodePort] = [await freePort(), await freePort()];
  await network.pod('db', await freePort());
  await network.pod('db', (await shouting()).port);
  await network.service('db', { type: 'NodePort', ports: [{ port: 80, routerPort, nodePort }] });
  await expect.poll(() => say(nodePort)).toBe('HI');
  expect([await say(routerPort), await say(routerPort)]).toEqual(['HI', 'HI']);
  await network.store.write([remove({ collection: kinds.Service.collection, key: 'default/db' })]);
  await expect.poll(() => say(routerPort)).toBe('ECONNREFUSED');
});

test.runIf(process.platform === 'linux')('only the node port faces outward', async () => {
  const network = await startNetwork();
  await network.router.close();
  await network.startRouter({ routerHost: '127.0.0.2' });
  const [routerPort, nodePort] = [await freePort(), await freePort()];
  await network.pod('db', (await shouting()).port);
  await network.service('db', { type: 'NodePort', ports: [{ port: 80, routerPort, nodePort }] });
  await expect.poll(() => say(nodePort, '127.0.0.2')).toBe('HI');
  expect([await say(routerPort), await say(routerPort, '127.0.0.2')]).toEqual(['HI', 'ECONNREFUSED']);
});

test.runIf(process.platform === 'linux')(
  'a node port keeps to its source ranges, and a client to its pod',
  async () => {
    const network = await startNetwork();
    await network.router.close();
    await network.startRouter({ routerHost: '127.0.0.2' });
    const nodePort = await freePort();
    const removers = {};
    for (const name of ['a', 'b']) {
      removers[name] = await network.pod('db', (await listening(createServer((socket) => socket.end(name)))).port);
    }
    const restricted = { loadBalancerSourceRanges: ['127.0.1.0/24'], sessionAffinity: 'ClientIP' };
    await network.service('db', { type: 'LoadBalancer', ports: [{ port: 80, nodePort }], ...restricted });
    const from = (localAddress: string) =>
      text(connect({ host: '127.0.0.2', port: nodePort, localAddress })).catch((error) => error.code);
    await expect.poll(() => from('127.0.2.1')).toBe('ECONNRESET');
    const [first, second] = [await from('127.0.1.1'), await from('127.0.1.2')];
    expect([first, second].sort()).toEqual(['a', 'b']);
    expect([await from('127.0.1.2'), await from('127.0.1.1'), await from('127.0.1.1')]).toEqual([second, first, first]);
    await removers[first]();
    await expect.poll(() => from('127.0.1.1')).toBe(second);
  },
);

test('an Ingress leads to an external name, and to the addresses of a slice while it names the Service', async () => {
  const network = await startNetwork();
  const { port } = await podSaying('outside');
  const answer = async () => (await network.router.fetch('any.example')).body;
  await network.ingress('shop', { defaultBackend: backend('web', port) });
  await network.service('web', { type: 'ExternalName', externalName: 'localhost', ports: [] });
  await expect.poll(answer).toBe('outside');
  await network.service('web', { selector: {}, ports: [{ port }] });
  await expect.poll(answer).toContain('no ready pod');
  for (const [service, expected] of [
    ['web', 'outside'],
    ['other', 'no ready pod'],
  ]) {
    const metadata = { namespace: 'default', name: 's', labels: { 'kubernetes.io/service-name': service } };
    const endpoints = [{ addresses: ['127.0.0.1'] }];
    await network.overwrite(
      create(kinds.EndpointSlice.schema, { metadata, addressType: 'IPv4', endpoints, ports: [{ port }] }),
    );
    await expect.poll(answer).toContain(expected);
  }
});

test('Services that are older than the Network, or than its range, are given addresses', async () => {
  const network = await startNetwork();
  await network.store.write([remove({ collection: kinds.Network.collection, key: 'default' })]);
  await network.settled();
  const names = Array.from({ length: 60 }, (_, index) => `s${index}`);
  await Promise.all(names.map((name) => network.service(name)));
  await network.service('asked', { clusterIp: '10.96.0.50' });
  await network.service('headless', { clusterIp: 'None' });
  const addressOf = async (name: string) =>
    (await network.store.getObject(kinds.Service, `default/${name}`)).spec.clusterIp;
  const countIn = async (prefix: string) =>
    new Set((await Promise.all(names.map(addressOf))).filter((address) => address.startsWith(prefix))).size;
  await network.podNetwork('10.96.0.0/24', 'Checking');
  await network.settled();
  expect(await countIn('10.96.0.')).toBe(0);
  await network.podNetwork('10.96.0.0/24');
  await expect.poll(() => countIn('10.96.0.')).toBe(60);
  expect([await addressOf('asked'), await addressOf('headless')]).toEqual(['10.96.0.50', 'None']);
  await network.podNetwork('10.97.0.0/24');
  await expect.poll(() => countIn('10.97.0.')).toBe(60);
});

test("a busy port is named: the router's own stops it, and a Service's is taken once it is free", async () => {
  const network = await startNetwork();
  const squatter = await podSaying('');
  const busy = `cannot listen on 127.0.0.1:${squatter.port}: another program is using that port`;
  await expect(network.startRouter({ httpPort: String(squatter.port) })).rejects.toThrow(busy);
  await network.pod('db', (await shouting()).port);
  await network.service('db', { ports: [{ port: 80, routerPort: squatter.port }] });
  await expect.poll(() => network.router.health().problems).toEqual([`Service default/db: ${busy}`]);
  squatter.kill();
  await expect.poll(() => say(squatter.port)).toBe('HI');
  expect(network.router.health().problems).toEqual([]);
});

test('HTTPS opens with the first Ingress that has TLS, and follows its Secret, which stays off the bus', async () => {
  const network = await startNetwork();
  const { router } = network;
  const onBus: Buffer[] = [];
  network.context.bus.subscribe('berth.>', ({ data }) => void onBus.push(Buffer.from(data)));
  await network.web(await httpPod(({ headers }, response) => response.end(headers['x-forwarded-proto'])));
  expect(router.httpsPort()).toBeUndefined();
  await network.ingress('shop', shop);
  await expect.poll(() => router.health().problems.join()).toContain('Secret shop: it does not exist');

  const [first, renewed] = [await selfSigned('shop.example'), await selfSigned('shop.example')];
  for (const data of [first, renewed]) {
    await network.secret('shop', data);
    await expect.poll(() => fetchSecure(router.httpsPort(), 'shop.example', data['tls.crt'])).toBe('https');
  }
  await expect(fetchSecure(router.httpsPort(), 'other.example', renewed['tls.crt'])).rejects.toThrow('handshake');
  await network.secret('shop', { ...renewed, 'tls.key': first['tls.key'] });
  await expect.poll(() => router.health().problems.join()).toContain('key values mismatch');
  expect(await fetchSecure(router.httpsPort(), 'shop.example', renewed['tls.crt'])).toBe('https');
  expect(Buffer.concat(onBus).includes('shop.example')).toBe(true);
  expect(Buffer.concat(onBus).includes('PRIVATE KEY')).toBe(false);
});

test('an Ingress that asks for HTTPS only is not served over HTTP', async () => {
  const network = await startNetwork();
  const { router } = network;
  const data = await selfSigned('shop.example');
  await network.secret('shop', data);
  await network.ingress('shop', shop, { 'nginx.ingress.kubernetes.io/ssl-redirect': 'true' });
  await network.web(await podSaying('ok'));
  await expect.poll(() => fetchSecure(router.httpsPort(), 'shop.example', data['tls.crt'])).toBe('ok');
  const redirect = (location: string) => ({ status: 308, headers: { location } });
  expect(await router.fetch('shop.example', { path: '/a?b' })).toMatchObject(redirect('https://shop.example/a?b'));
  expect(await router.fetch('shop.example:81')).toMatchObject(redirect(`https://shop.example:${router.httpsPort()}/`));
  expect((await router.fetch('shop.example', { headers: { 'x-forwarded-proto': 'https' } })).body).toBe('ok');
});

test('what is stored with a restriction that routers cannot honour is closed, and no more than that', async () => {
  const network = await startNetwork();
  const at = (path: string) => ({
    rules: [{ host: 'shop.example', http: { paths: [{ path, pathType: 'Prefix', backend: backend('web') }] } }],
  });
  const statusOf = async (path: string) => (await network.router.fetch('shop.example', { path })).status;
  await network.ingress('shop', at('/'), { 'nginx.ingress.kubernetes.io/limit-rps': '5' });
  await network.ingress('admin', at('/admin(/|$)(.*)'), { 'nginx.ingress.kubernetes.io/auth-type': 'basic' });
  await network.web(await podSaying('ok'));
  for (const path of ['/admin', '/admin/a', '//admin', '/./%61dmin']) expect(await statusOf(path)).toBe(503);
  expect(await statusOf('/cart')).toBe(200);

  const nodePort = await freePort();
  const spec = { type: 'LoadBalancer', ports: [{ port: 80, nodePort }] };
  await network.service('web', spec);
  await expect.poll(() => say(nodePort)).not.toBe('ECONNREFUSED');
  await network.service('web', spec, { 'networking.gke.io/load-balancer-type': 'Internal' });
  await expect.poll(() => say(nodePort)).toBe('ECONNREFUSED');
  expect(await statusOf('/cart')).toBe(200);
  await network.service('web', spec, { 'konghq.com/plugins': 'key-auth' });
  await expect.poll(() => statusOf('/cart')).toBe(503);
});

test('api gives routers no other feed and no other Secret', async () => {
  const network = await startNetwork();
  await network.ingress('shop', shop);
  await network.secret('private', await selfSigned('private.example'));
  const channel = closing(createChannel({ address: network.apiAddress, token: network.token }));
  const wanted = { namespace: 'default', ingress: 'shop', secret: 'private' };
  const denied = { code: 'PermissionDenied' };
  await expect(createClient(CertificateService, channel).getCertificate(wanted)).rejects.toMatchObject(denied);
  const secrets = createClient(FeedService, channel).sync({ feed: 'secrets' });
  await expect(secrets[Symbol.asyncIterator]().next()).rejects.toMatchObject(denied);
});

test('a router restarted while cut off serves its last routes and certificates', async () => {
  const network = await startNetwork();
  const data = await selfSigned('shop.example');
  await network.secret('shop', data);
  await network.ingress('shop', shop);
  await network.web(await podSaying('still here'));
  await expect.poll(() => fetchSecure(network.router.httpsPort(), 'shop.example', data['tls.crt'])).toBe('still here');
  await Promise.all([network.controller.close(), network.api.close()]);
  expect((await network.router.fetch('web.localhost')).body).toBe('still here');
  await network.router.close();

  const router = await network.startRouter();
  expect((await router.fetch('web.localhost')).body).toBe('still here');
  await expect.poll(() => fetchSecure(router.httpsPort(), 'shop.example', data['tls.crt'])).toBe('still here');
});

test('damaged saved routes are replaced by fresh ones', async () => {
  const network = await startNetwork();
  await network.web(await podSaying('ok'));
  await network.router.close();
  await writeFile(join(network.context.home, 'router', 'routes'), 'not routes');
  expect((await (await network.startRouter()).fetch('web.localhost')).body).toBe('ok');
});

test('a new controller brings routers and counts up to date with what changed while none led', async () => {
  const network = await startNetwork();
  const count = async () => (await network.store.getObject(kinds.Service, 'default/web'))?.status?.readyEndpoints;
  await network.service('web');
  const removeOld = await network.pod('web', (await podSaying('old')).port);
  await expect.poll(count).toBe(1);
  await network.controller.close();
  await removeOld();
  for (const pod of [await podSaying('new'), await podSaying('new')]) await network.pod('web', pod.port);
  await network.startController();
  await network.settled();
  for (let turn = 0; turn < 3; turn++) expect((await network.router.fetch('web.localhost')).body).toBe('new');
  await expect.poll(count).toBe(2);
});

test('a target port that no container declares is reported on the Service', async () => {
  const network = await startNetwork();
  await network.service('web');
  await network.pod('web', await freePort(), 8080);
  const events = async () => (await network.store.list({ collection: kinds.Event.collection })).entries;
  await expect.poll(async () => Buffer.from((await events())[0]?.value ?? []).toString()).toContain('declare port 80');
});

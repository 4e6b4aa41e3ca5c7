import { createServer } from 'node:net';
import { create } from '@bufbuild/protobuf';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { ServicePortSchema, ServiceSchema } from '../../../gen/berth/v1/network_pb.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { TENANT_USERS } from '../../../libs/model/tenants/namespaces.ts';
import { remove } from '../../../libs/transport/store/operations.ts';
import { listening, podSaying } from '../../../services/router/router.fixture.ts';
import { freePort } from '../../support/ports.ts';
import { type Engine, startEngine } from './engine.ts';
import { notIsolated } from './isolation.ts';
import { exec, IMAGE, idle, openNode, shell } from './runtime.fixture.ts';

async function get(instance, address: string) {
  const { stdout, stderr } = await exec(instance, `wget -qO- http://${address}`);
  return stdout || stderr;
}

describe.skipIf(notIsolated)('inside a container', () => {
  let engine: Engine;
  beforeAll(async () => {
    engine = await startEngine();
    await engine.makeImage(IMAGE);
  });
  afterAll(() => engine?.close());

  test('Services share port 80 with each other and with the pod, whenever they were made', async () => {
    const node = await openNode(engine);
    const { network } = node;
    await network.web(await podSaying('web'));
    const instance = await node.start(node.pod([shell('echo self > /tmp/index.html; exec httpd -f -h /tmp')]));
    for (const name of ['web', 'web.default', 'web.default.svc', 'web.default.svc.cluster.local']) {
      expect(await get(instance, name)).toBe('web');
    }
    await network.pod('later', (await podSaying('later')).port);
    await network.service('later');
    await expect.poll(() => get(instance, 'later')).toBe('later');
    expect([await get(instance, 'web'), await get(instance, 'pod')]).toEqual(['web', 'self']);
    expect(await get(instance, 'web:81')).toContain('Connection refused');
    await network.store.write([remove({ collection: kinds.Service.collection, key: 'default/later' })]);
    await expect.poll(async () => (await exec(instance, 'cat /etc/hosts')).stdout).not.toContain('later');
  });

  test("a Service's router port answers on loopback, as it does for a host process", async () => {
    const node = await openNode(engine);
    const routerPort = await freePort();
    await node.network.pod('web', (await podSaying('web')).port);
    await node.network.service('web', { ports: [create(ServicePortSchema, { port: 80, routerPort })] });
    const instance = await node.start(node.pod([idle]));
    await expect.poll(() => get(instance, `127.0.0.1:${routerPort}`)).toBe('web');
  });

  test.each(['auto', 'off'] as const)("with names %s, a tenant's pod reaches no other namespace", async (names) => {
    const node = await openNode(engine, names);
    const servicePort = create(ServicePortSchema, { port: 80, routerPort: await freePort() });
    await node.network.pod('web', (await podSaying('web')).port);
    await node.network.service('web', { ports: [servicePort] });
    const pod = { ...node.pod([idle]), namespace: 'shop' };
    onTestFinished(() => node.runtime.removePod(pod));
    const service = create(ServiceSchema, { metadata: { namespace: 'default', name: 'web' } });
    const { host, port } = node.runtime.serviceAddress(service, servicePort, pod.spec);
    const instance = await node.start(pod);
    await expect.poll(() => get(instance, `${host}:${port}`)).toBe('web');
    const spec = { owner: 'acme', user: TENANT_USERS.first };
    await node.network.store.write([putObject(create(kinds.Namespace.schema, { metadata: { name: 'shop' }, spec }))]);
    await expect.poll(() => get(instance, `${host}:${port}`)).toMatch(/^wget: /);
  });

  test('a connection may finish sending and still be answered', async () => {
    const node = await openNode(engine);
    const server = createServer({ allowHalfOpen: true }, (socket) =>
      socket.resume().on('end', () => socket.end('all heard')),
    );
    await node.network.web(await listening(server));
    const instance = await node.start(node.pod([idle]));
    expect((await exec(instance, 'echo question | nc web 80')).stdout).toBe('all heard');
  });

  test('an address that was looked up still answers after the agent restarts while cut off', async () => {
    const node = await openNode(engine);
    await node.network.web(await podSaying('web'));
    const first = await node.start(node.pod([idle]));
    const address = (await exec(first, "awk '/ web$/ { print $1 }' /etc/hosts")).stdout;
    expect(await get(first, address)).toBe('web');
    await node.network.api.close();
    await node.restart();
    expect(await get(await node.runtime.adopt(first.run), address)).toBe('web');
  });

  test.each([
    ['with names', 'auto', {}],
    ['without names', 'off', {}],
    ["on the host's network", 'auto', { hostNetwork: true }],
  ] as const)("%s, a Service's variables lead to it", async (_how, names, podSpec) => {
    const node = await openNode(engine, names);
    const servicePort = create(ServicePortSchema, { port: 80, routerPort: await freePort() });
    await node.network.pod('web', (await podSaying('web')).port);
    await node.network.service('web', { ports: [servicePort] });
    await node.network.settled();
    const pod = node.pod([idle], podSpec);
    const service = create(ServiceSchema, { metadata: { namespace: 'default', name: 'web' } });
    const { host, port } = node.runtime.serviceAddress(service, servicePort, pod.spec);
    expect(port).toBe(servicePort.routerPort);
    expect(await get(await node.start(pod), `${host}:${port}`)).toBe('web');
    expect(node.runtime.limitations).toHaveLength(names === 'off' ? 1 : 0);
  });
});

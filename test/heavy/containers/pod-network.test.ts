import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { createPipe } from '../../../libs/basics/async/pipe.ts';
import { isReady } from '../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { type Cluster, startCluster } from '../../support/cluster.ts';
import { freePort } from '../../support/ports.ts';
import { berth, manifests, outputIn, pod, statusOf } from './cluster.fixture.ts';
import { type Engine, PRODUCT, startEngine } from './engine.ts';
import { notIsolated, ON_POD_NETWORK } from './isolation.ts';
import { expectPodFieldsHonoured } from './pod-fields.ts';

const image = 'localhost/redis:7';
const field = (name: string, fieldPath: string) => ({ name, valueFrom: { fieldRef: { fieldPath } } });
const env = [field('POD_IP', 'status.podIP'), field('HOST_IP', 'status.hostIP')];
/** Port 80 is declared, 81 has a host port, 82 is not declared, and 83 is on loopback alone. */
const SERVE = `echo web >/tmp/index.html; cd /tmp
  for address in $POD_IP:81 $POD_IP:82 127.0.0.1:83; do httpd -p $address; done; exec httpd -f -p $POD_IP:80`;
const PROCESS = {
  name: 'process',
  command: ['node', '-e', "require('http').createServer((_, out) => out.end('process')).listen(process.env.PORT)"],
  env,
  ports: [{ name: 'process', containerPort: 90 }],
  readinessProbe: { tcpSocket: { port: 'process' } },
};
const idle = { image, command: ['sleep', '600'], env };

function withProcess(written: ReturnType<typeof pod>, namespace = 'default') {
  const spec = { ...written.spec, containers: [...written.spec.containers, PROCESS] };
  return { ...written, metadata: { ...written.metadata, namespace }, spec };
}

const objects = (hostPort: number) => [
  { apiVersion: 'berth/v1', kind: 'Plan', metadata: { name: 'usual' }, spec: { default: true } },
  { apiVersion: 'v1', kind: 'Namespace', metadata: { name: 'shop' }, spec: { owner: 'acme' } },
  { apiVersion: 'berth/v1', kind: 'App', metadata: { name: 'store', namespace: 'shop' } },
  {
    apiVersion: 'v1',
    kind: 'Service',
    metadata: { name: 'web' },
    spec: { selector: { app: 'web' }, ports: [{ port: 8000, targetPort: 80 }] },
  },
  pod('web', {
    image,
    command: ['sh', '-c', SERVE],
    env,
    ports: [{ containerPort: 80 }, { containerPort: 81, hostPort }],
    readinessProbe: { httpGet: { port: 82 } },
  }),
  withProcess(
    pod(
      'client',
      { ...idle, securityContext: { runAsUser: 1234 } },
      { hostAliases: [{ ip: '192.0.2.7', hostnames: ['legacy'] }] },
    ),
  ),
  pod('on-host', idle, { hostNetwork: true, dnsPolicy: 'ClusterFirstWithHostNet' }),
];

describe.skipIf(notIsolated)('containers on the pod network', () => {
  let engine: Engine;
  let cluster: Cluster;
  let hostPort: number;
  beforeAll(async () => {
    engine = await startEngine();
    // One program is the server and the checker, and acts by its name.
    const server = '/usr/bin/redis-check-rdb';
    await engine.makeImage(image, {
      'redis-server': server,
      'redis-check-rdb': server,
      'redis-cli': '/usr/bin/redis-cli',
    });
    cluster = await startCluster({ env: { ...ON_POD_NETWORK, BERTH_CONTAINER_ENGINE: engine.socket } });
    hostPort = await freePort();
    await cluster.apply(manifests(...objects(hostPort)), '--wait');
    await berth(cluster, 'addon', 'create', 'redis', '-n', 'shop', '--image', image, '-a', 'store');
    const tenant = pod('mixed', { ...idle, envFrom: [{ secretRef: { name: 'store-config' } }] });
    await cluster.apply(manifests(withProcess(tenant, 'shop')), '--wait');
  });
  afterAll(async () => {
    await cluster?.close();
    await engine?.close();
  });

  const inside = (name: string, script: string, container = 'main') =>
    outputIn(cluster, name, script, { container, namespace: name === 'mixed' ? 'shop' : 'default' });
  const get = (from: string, address: string) => inside(from, `wget -qO- http://${address}`);
  const mixedStatus = async () => (await cluster.client.get(kinds.Pod, 'mixed', 'shop')).status;
  const sandboxOf = (name: string) =>
    engine.cli('ps', '--quiet', '--filter', `label=berth.pod.name=${name}`, '--filter', 'label=berth.pod.network');

  async function getForwarded(port: string): Promise<string> {
    const requests = createPipe(new AbortController().signal);
    void requests.send({ event: { case: 'start', value: { name: 'web', port } } });
    void requests.send({ event: { case: 'data', value: Buffer.from('GET / HTTP/1.0\r\n\r\n') } });
    let answer = '';
    for await (const { event } of cluster.client.pods.portForward(requests)) {
      if (event.case === 'data') answer += Buffer.from(event.value);
      if (event.case === 'endOfData') break;
    }
    return answer;
  }

  test('a pod binds its own address, and only the host port that it names is published', async () => {
    const { podIp, hostIp, onPodNetwork, containerStatuses } = await statusOf(cluster, 'web');
    expect([onPodNetwork, hostIp]).toEqual([true, '127.0.0.1']);
    expect(await inside('web', 'echo $POD_IP $HOST_IP; hostname -i')).toBe(`${podIp} ${hostIp}\n${podIp}`);
    expect(containerStatuses[0].ports).toMatchObject([
      { podPort: 80, hostPort: 0 },
      { podPort: 81, hostPort },
    ]);
    expect(await engine.cli('port', await sandboxOf('web'))).toBe('');
    expect(await (await fetch(`http://127.0.0.1:${hostPort}`)).text()).toBe('web\n');
    await expect.poll(async () => (await cluster.fetch('web.localhost')).body).toBe('web\n');
  });

  test('it is reached by name, by ClusterIP, on a port that it does not declare, and by port-forward', async () => {
    const { clusterIp } = (await cluster.client.get(kinds.Service, 'web')).spec;
    await expect.poll(() => get('client', 'web:8000')).toBe('web');
    expect(await inside('client', 'echo $WEB_SERVICE_HOST:$WEB_SERVICE_PORT; grep legacy /etc/hosts')).toBe(
      `${clusterIp}:8000\n192.0.2.7\tlegacy`,
    );
    expect(await get('client', `${(await statusOf(cluster, 'web')).podIp}:82`)).toBe('web');
    expect(await get('on-host', 'web:8000')).toBe('web');
    for (const port of ['82', '83']) expect(await getForwarded(port)).toMatch(/\r\nweb\n$/);
    await expect(getForwarded('84')).rejects.toThrow('nothing is listening');
  });

  test("an administrator's host process stays on the machine's network, beside a container that joins", async () => {
    const [{ podPort, hostPort }] = (await statusOf(cluster, 'client')).containerStatuses[1].ports;
    expect([podPort, await inside('client', 'echo $POD_IP:$PORT', 'process')]).toEqual([0, `127.0.0.1:${hostPort}`]);
    expect(await (await fetch(`http://127.0.0.1:${hostPort}`)).text()).toBe('process');
  });

  test("a tenant's container is unprivileged, shares localhost with its host process, and reaches its add-on", async () => {
    const { user } = (await cluster.client.get(kinds.Namespace, 'shop')).spec;
    const script =
      'id -u; grep -E "^(CapBnd|NoNewPrivs)" /proc/self/status; redis-cli -u "$REDIS_URL" set k v 2>/dev/null';
    await expect.poll(() => inside('mixed', script)).toBe(`${user}\nCapBnd:\t0000000000000000\nNoNewPrivs:\t1\nOK`);
    expect(await get('mixed', '127.0.0.1:90')).toBe('process');
  });

  test('the pod fields that charts use are honoured', () => expectPodFieldsHonoured(cluster, image));

  test('a sandbox that dies comes back with the same address, and all that ran in it is restarted', async () => {
    const { podIp } = await mixedStatus();
    await engine.cli('kill', await sandboxOf('mixed'));
    const restarts = async () =>
      (await mixedStatus()).containerStatuses.map(({ restartCount, ready }) => ready && restartCount);
    await expect.poll(restarts).toEqual([1, 1]);
    expect((await mixedStatus()).podIp).toBe(podIp);
    expect([await get('client', `${podIp}:90`), await get('mixed', '127.0.0.1:90')]).toEqual(['process', 'process']);
  });

  test.runIf(PRODUCT === 'docker')('a sandbox that Docker restarts takes its containers along', async () => {
    const { podIp } = await statusOf(cluster, 'web');
    await engine.cli('restart', await sandboxOf('web'));
    await expect
      .poll(async () => (await statusOf(cluster, 'web')).containerStatuses)
      .toMatchObject([{ restartCount: 1, ready: true }]);
    expect(await get('client', `${podIp}:82`)).toBe('web');
  });

  test('a restart of the agent restarts nothing, and pods keep their addresses while they are stopped', async () => {
    const statuses = () => Promise.all([statusOf(cluster, 'web'), mixedStatus()]);
    const runs = async () =>
      (await statuses()).flatMap(({ containerStatuses }) => containerStatuses.map(({ pid }) => pid));
    const [before, runsBefore] = [await statuses(), await runs()];
    await cluster.kill('SIGKILL');
    await cluster.restart();
    await expect.poll(() => get('client', 'web:8000')).toBe('web');
    await expect.poll(() => getForwarded('83').catch(String)).toMatch(/\r\nweb\n$/);
    expect([await get('mixed', '127.0.0.1:90'), await runs()]).toEqual(['process', runsBefore]);

    await berth(cluster, 'down');
    await cluster.restart();
    await expect
      .poll(async () => (await runs()).every((pid) => !runsBefore.includes(pid)) && (await statuses()).every(isReady))
      .toBe(true);
    expect((await statuses()).map(({ podIp }) => podIp)).toEqual(before.map(({ podIp }) => podIp));
    await expect.poll(() => get('client', 'web:8000').catch(String)).toBe('web');
  });
});

import { describe, expect, test } from 'vitest';
import { birthOf } from '../../libs/basics/process/process-lock.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { cannotRun, runBerth, useCluster } from '../support/cluster.ts';
import { readyPids, SHOP } from '../support/shop.ts';

const cluster = useCluster({ nodes: 2, env: { BERTH_STOP_DELAY: '100ms' } });
const webPids = async () => Object.values(await readyPids(cluster(), 'app=web'));

// One story, in order: each test starts from where the last left the shop.
describe.skipIf(cannotRun)('the example shop', () => {
  test('comes up, spread over the nodes, and every replica answers through the router', async () => {
    const applied = await cluster().berth('apply', '-f', SHOP, '--wait');
    expect(applied).toMatchObject({ code: 0, stdout: expect.stringContaining('deployment/web created') });
    const pods = await cluster().client.list(kinds.Pod);
    expect(new Set(pods.map((pod) => pod.spec?.nodeName))).toEqual(new Set(['node-1', 'node-2']));
    const answering = new Set<number>();
    const ask = async () => {
      const pid = /^Welcome to the shop.*process (\d+)/.exec((await cluster().fetch('web.localhost')).body)?.[1];
      return pid ? answering.add(Number(pid)) : answering;
    };
    await expect.poll(ask).toEqual(new Set(await webPids()));
  });

  test('its worker finds the Service and has the Secret', async () => {
    await expect
      .poll(async () => (await cluster().berth('logs', 'deployment/worker')).stdout)
      .toMatch(/Order \d+ taken by web-/);
    expect((await cluster().fetch('web.localhost', '/orders')).status).toBe(401);
  });

  test('applying it again changes nothing', async () => {
    const before = await readyPids(cluster());
    const { stdout } = await cluster().berth('apply', '-f', SHOP, '--wait');
    expect(
      stdout
        .trim()
        .split('\n')
        .map((line) => line.split(' ')[1]),
    ).toEqual(Array(5).fill('unchanged'));
    expect(await readyPids(cluster())).toEqual(before);
  });

  test('a replica that is killed comes back, and an event says so', async () => {
    const [victim = 0] = await webPids();
    process.kill(victim, 'SIGKILL');
    await expect.poll(async () => (await webPids()).filter((pid) => pid !== victim)).toHaveLength(3);
    await expect.poll(async () => (await cluster().berth('events')).stdout).toContain('exit code 137');
  });

  test('it scales up and down', async () => {
    await cluster().berth('scale', 'deployment/web', '--replicas', '4');
    await expect.poll(webPids).toHaveLength(4);
    const four = await webPids();
    await cluster().berth('scale', 'deployment/web', '--replicas', '1');
    await expect.poll(() => four.filter((pid) => birthOf(pid))).toHaveLength(1);
  });

  test('a pod that does not fit waits with its reason, and is placed when room appears', async () => {
    await cluster().apply(`
      apiVersion: v1
      kind: Pod
      metadata: { name: licensed }
      spec:
        containers: [{ name: main, command: [sleep, "600"], resources: { limits: { example.com/licence: 1, ephemeral-storage: 1Mi } } }]`);
    await expect
      .poll(async () => (await cluster().berth('describe', 'pod', 'licensed')).stdout)
      .toMatch(/Why: +0 of 2 nodes fit.*example\.com\/licence/);
    await cluster().apply(
      `{ apiVersion: v1, kind: Node, metadata: { name: node-2 }, spec: { extendedResources: { example.com/licence: 1 } } }`,
    );
    await expect
      .poll(() => cluster().client.get(kinds.Pod, 'licensed'))
      .toMatchObject({ spec: { nodeName: 'node-2' }, status: { phase: 'Running' } });
    expect((await cluster().berth('get', 'offers')).stdout).toMatch(/node-1.*\n.*node-2/);
  });

  test('a mistake names its line and field, and nothing from that apply is stored', async () => {
    const manifest = [
      'apiVersion: v1',
      'kind: ConfigMap',
      'metadata: { name: fine }',
      '---',
      'apiVersion: v1',
      'kind: ConfigMap',
      'metadata:',
      '  name: b',
      '  namespace: nowhere',
    ];
    const refused = await runBerth(cluster().env, ['apply', '-f', '-'], manifest.join('\n'));
    expect(refused).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/:9\b.*metadata\.namespace.*no namespace nowhere/),
    });
    expect(await cluster().client.get(kinds.ConfigMap, 'fine')).toBeUndefined();
  });

  test('deleting it ends its processes and removes its pods', async () => {
    const pids = Object.values(await readyPids(cluster(), 'app'));
    expect(pids).toHaveLength(2);
    expect((await cluster().berth('delete', '-f', SHOP)).code).toBe(0);
    await expect.poll(() => cluster().client.list(kinds.Pod, { labelSelector: 'app' })).toEqual([]);
    expect(pids.filter((pid) => birthOf(pid))).toEqual([]);
  });
});

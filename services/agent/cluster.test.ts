import { mkdir, rename, rm, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { PodSnapshotSchema } from '../../gen/berth/internal/v1/node_pb.ts';
import { toBinary } from '../../libs/basics/codec/codec.ts';
import { isReady, MIRROR_ANNOTATION } from '../../libs/model/pods/pod-record.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { createMemoryBus } from '../../libs/transport/bus/memory-bus.ts';
import { subjects } from '../../libs/transport/bus/subjects.ts';
import { freePort } from '../../test/support/ports.ts';
import { closing, settingsWith, temporaryFolder, testLog } from '../../test/support/services.ts';
import { FOREVER, isAlive, object, pod, sh, startControlPlane, startNode } from './agent.fixture.ts';
import { start } from './main.ts';
import { settings } from './settings.ts';
import { startSimulatedNodes } from './simulated/nodes.ts';

const offline = async () => ({
  bus: closing(createMemoryBus({ log: testLog })),
  apiAddress: `127.0.0.1:${await freePort()}`,
});

test('a node joins with its labels, offers what it was told to, and joins again when its token is refused', async () => {
  const n = await startNode({ nodeLabel: 'rack=a', nodeCpu: '1500m', nodeMemory: '2Gi', nodePods: '7' });
  const labels = async () => (await n.client.get(kinds.Node, 'n1'))?.metadata?.labels;
  expect(await labels()).toMatchObject({
    rack: 'a',
    'kubernetes.io/hostname': 'n1',
    'kubernetes.io/os': process.platform,
  });
  expect((await n.offerOf('n1')).status.allocatable).toEqual({
    cpu: '1500m',
    memory: '2Gi',
    pods: '7',
    'ephemeral-storage': expect.stringMatching(/^[1-9]/),
  });
  expect((await stat(join(n.folder, 'node.token'))).mode & 0o777).toBe(0o600);

  await n.agent().close();
  await n.client.delete(kinds.Node, 'n1');
  await n.restart();
  await expect.poll(labels).toMatchObject({ rack: 'a' });
  await n.apply(pod('app', sh(FOREVER)));
  await n.ready('app');
});

test('a wrong join token fails the start, and says so', async () => {
  const { context } = await startControlPlane();
  const agent = closing(
    await start({ ...context, joinToken: 'wrong' }, settingsWith(settings, { nodeName: 'n1', containerEngine: 'off' })),
  );
  await expect(agent.ready()).rejects.toThrow(/^n1 cannot join/);
});

test('an older snapshot stops nothing, and with no server the agent runs its pods from disk, secrets included', async () => {
  const n = await startNode();
  const container = sh(`echo $word; ${FOREVER}`, { envFrom: [{ secretRef: { name: 'keys' } }] });
  await n.apply(object('Secret', 'keys', { stringData: { word: 'sesame' } }), pod('app', container));
  const { pid } = await n.ready('app');
  await n.agent().stopPods();

  const cutOff = await offline();
  await n.restart(cutOff);
  await n.agent().ready();
  await cutOff.bus.flush();
  cutOff.bus.publish(subjects.node('n1', 'pods'), toBinary(PodSnapshotSchema, { term: 1n, revision: 1n }));
  await cutOff.bus.flush();
  await expect.poll(() => n.local('app').container('main')?.instance?.pid ?? pid).not.toBe(pid);
  await expect.poll(() => n.logs('app')).toBe('sesame\n');

  const second = n.instance('app').pid;
  cutOff.bus.publish(subjects.node('n1', 'pods'), toBinary(PodSnapshotSchema, { term: 2n ** 62n, revision: 1n }));
  await expect.poll(() => isAlive(second)).toBe(false);
});

test('static pods run with no server, are mirrored once there is one, and outlive a mistake in their file', async () => {
  const staticPods = await temporaryFolder();
  const file = join(staticPods, 'edge.json');
  const n = await startNode({ staticPods, staticPodsPeriod: '20ms' });
  await n.restart(await offline());
  await writeFile(file, JSON.stringify(pod('edge', sh(`echo one; ${FOREVER}`))));
  await expect.poll(() => n.logs('edge-n1')).toBe('one\n');
  const { pid } = n.instance('edge-n1');

  // In one step, since an empty file describes no pod.
  await writeFile(
    `${file}.new`,
    '{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "edge"}, "spec": {"containres": []}}',
  );
  await rename(`${file}.new`, file);
  await n.restart();
  expect(n.agent().health().problems.join()).toMatch(/edge\.json:1.*containres/);
  expect(await n.ready('edge-n1')).toMatchObject({ pid });
  expect((await n.get('edge-n1'))?.metadata?.annotations).toHaveProperty([MIRROR_ANNOTATION]);

  await writeFile(file, JSON.stringify(pod('edge', sh(`echo two; ${FOREVER}`))));
  await expect.poll(() => n.logs('edge-n1')).toBe('two\n');
  expect(isAlive(pid)).toBe(false);
  await rm(file);
  await expect.poll(() => n.get('edge-n1')).toBeUndefined();
});

test('the agent refuses a pod that does not fit beside those it has', async () => {
  const staticPods = join(await temporaryFolder(), 'pods');
  const big = (name: string) => JSON.stringify(pod(name, sh(FOREVER, { resources: { requests: { cpu: '700m' } } })));
  await mkdir(staticPods);
  await writeFile(join(staticPods, 'a.json'), big('a'));
  const n = await startNode({ staticPods, staticPodsPeriod: '20ms', nodeCpu: '1' });
  await n.ready('a-n1');
  await writeFile(join(staticPods, 'b.json'), big('b'));
  expect(await n.ended('b-n1')).toMatchObject({
    reason: 'OutOfcpu',
    message: 'the pod needs 700m cpu, and the node has 300m free',
  });
});

test('simulated nodes take pods of either runtime, report them ready, and let them go', async () => {
  const plane = await startControlPlane();
  await closing(await startSimulatedNodes(plane.context, { count: 30, heartbeatMs: 200 })).ready();
  expect(await plane.client.list(kinds.Node, { labelSelector: 'berth/simulated=true' })).toHaveLength(30);
  const resources = { requests: { cpu: '16' } };
  const containers = [sh('exit 1', { resources }), { name: 'main', image: 'none', resources }];
  await plane.apply(...Array.from({ length: 60 }, (_, index) => pod(`p${index}`, containers[index % 2])));
  await expect
    .poll(async () => (await plane.client.list(kinds.Pod)).filter(({ status }) => isReady(status)).length)
    .toBe(60);
  await plane.remove('p0');
});

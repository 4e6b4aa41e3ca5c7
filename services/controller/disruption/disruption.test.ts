import { expect, test } from 'vitest';
import { drainNode } from '../../../libs/model/nodes/drain-client.ts';
import { isReady, isTerminating } from '../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { objectOf, startController, workload } from '../controller.fixture.ts';

const { Deployment, StatefulSet, PodDisruptionBudget } = kinds;
const budget = (app: string, spec: object) =>
  objectOf(PodDisruptionBudget, app, { spec: { selector: { matchLabels: { app } }, ...spec } });
const signal = new AbortController().signal;

test('evictions that race take no more than the budget has', async () => {
  const { rollOut, apply, get, podsOf, fleet, rpc } = await startController();
  await rollOut(workload(StatefulSet, 'db', 'v1', { replicas: 6, podManagementPolicy: 'Parallel' }), 6);
  await apply(budget('db', { maxUnavailable: '25%' }));
  const status = async () => (await get(PodDisruptionBudget, 'db')).status;
  await expect
    .poll(status)
    .toMatchObject({ expectedPods: 6, currentHealthy: 6, desiredHealthy: 4, disruptionsAllowed: 2 });
  fleet.slowExits = true;
  const outcomes = await Promise.allSettled(podsOf('db').map(({ metadata }) => rpc.evict({ name: metadata.name })));
  expect(outcomes.map((each) => each.reason?.code ?? 'evicted').sort()).toEqual([
    ...Array(4).fill('ResourceExhausted'),
    'evicted',
    'evicted',
  ]);
  await expect.poll(status).toMatchObject({ expectedPods: 6, currentHealthy: 4, disruptionsAllowed: 0 });
});

test('a pod that is not ready is evicted from an unmet budget only under AlwaysAllow', async () => {
  const { apply, podsOf, rpc } = await startController();
  await apply(workload(StatefulSet, 'db', 'broken'));
  await expect.poll(() => podsOf('db')[0]?.status?.phase).toBe('Running');
  await apply(budget('db', { minAvailable: 1 }));
  await expect(rpc.evict({ name: 'db-0' })).rejects.toThrow('the disruption budget db needs 1 ready and has 0');
  await apply(budget('db', { minAvailable: 1, unhealthyPodEvictionPolicy: 'AlwaysAllow' }));
  await expect(rpc.evict({ name: 'db-0' })).resolves.toBeDefined();
});

test.each([Deployment, StatefulSet])(
  'an evicted pod of a $name can keep its node for its replacement',
  async (kind) => {
    const { rollOut, podsOf, rpc } = await startController();
    await rollOut(workload(kind, 'app', 'v1'), 1);
    const [{ node, metadata }] = podsOf('app');
    await rpc.evict({ name: metadata.name, retainNodeSeconds: 60 });
    await expect.poll(() => podsOf('app').map(({ stored }) => stored.requiredNode)).toEqual([node]);
    await expect(rpc.evict({ name: metadata.name, uid: metadata.uid })).rejects.toMatchObject({ code: 'NotFound' });
  },
);

test("a drain never lowers a Deployment's ready pods, and leaves a DaemonSet's", async () => {
  const { rollOut, pods, podsOf, fleet, rpc, get } = await startController();
  await rollOut(workload(Deployment, 'web', 'v1', { replicas: 4 }), 4);
  await rollOut(workload(kinds.DaemonSet, 'logs', 'v1'), 2);
  const serving: number[] = [];
  pods.onChange(() => serving.push(podsOf('web').filter((pod) => isReady(pod.status) && !isTerminating(pod)).length));
  fleet.full.add('n1');
  expect(await drainNode(rpc, { node: 'n1', signal })).toEqual([]);
  expect([...pods.onNode('n1').values()].map(({ labels }) => labels.app)).toEqual(['logs']);
  expect(Math.min(...serving)).toBe(4);
  expect((await get(kinds.Node, 'n1')).spec.unschedulable).toBe(true);
});

test("two drains at once take turns at a StatefulSet's budget", async () => {
  const { rollOut, apply, pods, podsOf, fleet, rpc } = await startController({ nodes: 3 });
  await rollOut(workload(StatefulSet, 'db', 'v1', { replicas: 3 }), 3);
  await apply(budget('db', { maxUnavailable: 1 }));
  const serving: number[] = [];
  pods.onChange(() => serving.push(podsOf('db').filter((pod) => isReady(pod.status) && !isTerminating(pod)).length));
  fleet.full.add('n1').add('n2');
  await Promise.all(['n1', 'n2'].map((node) => drainNode(rpc, { node, signal })));
  await expect.poll(() => podsOf('db').map(({ node }) => node)).toEqual(['n3', 'n3', 'n3']);
  expect(Math.min(...serving)).toBe(2);
});

test("with no room elsewhere, a Deployment's last ready pod and a bare pod go only by force", async () => {
  const { rollOut, apply, pods, fleet, rpc } = await startController({ nodes: 1 });
  await rollOut(workload(Deployment, 'web', 'v1', { replicas: 2 }), 2);
  await apply(objectOf(kinds.Pod, 'bare', { spec: { containers: [{ name: 'main', command: ['v1'] }] } }));
  await expect.poll(() => pods.onNode('n1').size).toBe(3);
  fleet.full.add('n1');
  await expect
    .poll(async () => (await rpc.drain({ node: 'n1', cordon: true })).remaining)
    .toMatchObject([
      { name: 'bare', needsForce: true },
      { message: "waiting: it is its Deployment's last ready pod, and no other node can take it (no room)" },
    ]);
  expect(await drainNode(rpc, { node: 'n1', force: true, signal })).toEqual([]);
  expect(pods.onNode('n1').size).toBe(0);
});

test('a drain that is abandoned gives its extra pods up, and a dry run changes nothing', async () => {
  const { rollOut, podsOf, fleet, rpc, running } = await startController({
    nodes: 1,
    flags: { drainAbandonedAfter: '500ms' },
  });
  await rollOut(workload(Deployment, 'web', 'v1'), 1);
  const [{ metadata }] = podsOf('web');
  fleet.full.add('n1');
  expect((await rpc.drain({ node: 'n1', cordon: true, dryRun: true })).remaining).toHaveLength(1);
  await expect(rpc.drain({ node: 'n1' })).rejects.toThrow('n1 is not cordoned');
  await expect.poll(() => rpc.drain({ node: 'n1', cordon: true }).then(() => running('web'))).toEqual(['v1', 'v1?']);
  await expect.poll(() => podsOf('web').map((pod) => pod.metadata.uid)).toEqual([metadata.uid]);
});

import { expect, onTestFinished, test, vi } from 'vitest';
import { isLost } from '../../../libs/model/pods/pod-marks.ts';
import { removePod } from '../../../libs/model/pods/pod-operations.ts';
import { isReady } from '../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { closing, following, settingsWith } from '../../../test/support/services.ts';
import * as podSource from '../../pod-source/main.ts';
import { settings as podSourceSettings } from '../../pod-source/settings.ts';
import * as scheduler from '../../scheduler-offer/main.ts';
import { settings as schedulerSettings } from '../../scheduler-offer/settings.ts';
import { objectOf, startController, workload } from '../controller.fixture.ts';

const { Node, Deployment, StatefulSet } = kinds;
const quick = { nodeUnknownAfter: '400ms', replacePodsAfter: '500ms' };

test("a node's status comes from its offers, and is written again only when it falls silent or returns", async () => {
  const { condition, get, fleet, failOver } = await startController({ flags: { nodeUnknownAfter: '1s' } });
  const ready = async (name: string) => (await condition(Node, name, 'Ready'))?.status;
  await expect.poll(() => Promise.all([ready('n1'), ready('n2')])).toEqual(['True', 'True']);
  const steady = await get(Node, 'n2');
  expect(steady.status).toMatchObject({ allocatable: { cpu: '4' }, runtimes: ['process'] });
  fleet.silent.add('n1');
  await failOver();
  await expect.poll(() => ready('n1')).toBe('Unknown');
  fleet.silent.clear();
  await expect.poll(() => ready('n1')).toBe('True');
  expect(await get(Node, 'n2')).toEqual(steady);
});

test('a node that never reported says so', async () => {
  const { apply, condition } = await startController({ flags: quick });
  await apply(objectOf(Node, 'absent'));
  await expect
    .poll(() => condition(Node, 'absent', 'Ready'))
    .toMatchObject({ status: 'Unknown', reason: 'NodeStatusNeverUpdated' });
});

test('a lost node loses its stateless pods, but a StatefulSet waits for the operator', async () => {
  const { rollOut, podsOf, running, fleet, store } = await startController({ flags: quick });
  await rollOut(workload(Deployment, 'web', 'v1', { replicas: 2 }), 2);
  await rollOut(workload(StatefulSet, 'db', 'v1', { replicas: 1 }), 1);
  const [{ node, metadata }] = podsOf('db');
  expect(podsOf('web').map((pod) => pod.node)).toContain(node);
  fleet.silent.add(node);
  await expect.poll(() => podsOf('web').map((pod) => pod.node !== node && isReady(pod.status))).toEqual([true, true]);
  await expect.poll(() => podsOf('db').map((pod) => [pod.metadata.uid, isLost(pod)])).toEqual([[metadata.uid, true]]);
  expect(running('db')).toEqual(['v1?']);
  await store.write(removePod(podsOf('db')[0]));
  await expect.poll(() => running('db')).toEqual(['v1']);
});

test('a pinned pod survives its node being lost and returning, and the real scheduler starts no second copy', async () => {
  const { context, rollOut, pods, podsOf, fleet } = await startController({ flags: quick });
  fleet.places = false;
  await closing(await podSource.start(context, settingsWith(podSourceSettings))).ready();
  await closing(await scheduler.start(context, settingsWith(schedulerSettings))).ready();
  const everBound = new Set<string>();
  pods.onChange((_key, next) => next?.node && everBound.add(next.metadata.uid));
  await rollOut(workload(Deployment, 'web', 'v1', { pod: { nodeSelector: { hostname: 'n1' } } }), 1);
  const [{ metadata }] = podsOf('web');
  fleet.silent.add('n1');
  await expect
    .poll(() =>
      podsOf('web')
        .map((pod) => pod.stored.replaces)
        .sort(),
    )
    .toEqual(['', metadata.uid]);
  fleet.silent.clear();
  await expect
    .poll(() => podsOf('web').map((pod) => [pod.metadata.uid, isReady(pod.status), isLost(pod)]))
    .toEqual([[metadata.uid, true, false]]);
  expect([...everBound]).toEqual([metadata.uid]);
});

test('nothing is replaced when most nodes go quiet at once, until enough are back', async () => {
  const { rollOut, podsOf, running, fleet, store } = await startController({ nodes: 3, flags: quick });
  const events = await following(store.informer(kinds.Event));
  await rollOut(workload(Deployment, 'web', 'v1', { replicas: 3 }), 3);
  fleet.silent.add('n1').add('n2');
  await expect
    .poll(() => [...events.items.values()].filter(({ reason }) => reason === 'ReplacementPaused').length)
    .toBe(2);
  expect(running('web')).toEqual(['v1', 'v1?', 'v1?']);
  expect(podsOf('web').some(isLost)).toBe(false);
  fleet.silent.delete('n2');
  await expect
    .poll(() => podsOf('web').map((pod) => pod.node !== 'n1' && isReady(pod.status)))
    .toEqual([true, true, true]);
});

test('lost pods are given up no faster than the rate allows', async () => {
  const { rollOut, pods, fleet } = await startController({ flags: { ...quick, replaceRate: '4' } });
  await rollOut(workload(Deployment, 'web', 'v1', { replicas: 12 }), 12);
  const lostAt: bigint[] = [];
  pods.onChange(
    (_key, next, previous) => next && isLost(next) && !isLost(previous) && lostAt.push(pods.position().revision),
  );
  fleet.silent.add('n1');
  await expect.poll(() => lostAt.length).toBe(6);
  expect(lostAt[4]).toBeGreaterThan(lostAt[0]);
});

test("a step of the controller's wall clock marks no node", async () => {
  const { rollOut, get } = await startController();
  await rollOut(workload(kinds.DaemonSet, 'logs', 'v1'), 2);
  const before = await get(Node, 'n1');
  const realNow = Date.now;
  const clock = vi.spyOn(Date, 'now').mockImplementation(() => realNow() + 86_400_000);
  onTestFinished(() => clock.mockRestore());
  await rollOut(workload(Deployment, 'web', 'v1', { minReadySeconds: 1 }), 1);
  expect(await get(Node, 'n1')).toEqual(before);
});

test("deleting a Node removes its pods, a StatefulSet's too", async () => {
  const { rollOut, podsOf, fleet, remove } = await startController();
  fleet.full.add('n2');
  await rollOut(workload(StatefulSet, 'db', 'v1'), 1);
  fleet.silent.add('n1');
  fleet.full.clear();
  await remove(Node, 'n1');
  await expect.poll(() => podsOf('db').map(({ node }) => node)).toEqual(['n2']);
});

test('a NoExecute taint stops each pod when its toleration runs out', async () => {
  const { apply, pods } = await startController({ nodes: 1 });
  const tolerant = { key: 'repair', operator: 'Exists', effect: 'NoExecute' };
  const tolerations = { none: [], brief: [{ ...tolerant, tolerationSeconds: 1 }], lasting: [tolerant] };
  for (const [name, each] of Object.entries(tolerations)) {
    await apply(
      objectOf(kinds.Pod, name, { spec: { containers: [{ name: 'main', command: ['v1'] }], tolerations: each } }),
    );
  }
  await expect.poll(() => pods.onNode('n1').size).toBe(3);
  const gone: string[] = [];
  pods.onChange((key, next) => next ?? gone.push(key));
  await apply(objectOf(Node, 'n1', { spec: { taints: [{ key: 'repair', effect: 'NoExecute' }] } }));
  await expect.poll(() => gone).toEqual(['default/none', 'default/brief']);
  expect([...pods.pods.keys()]).toEqual(['default/lasting']);
});

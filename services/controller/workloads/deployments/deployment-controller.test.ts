import { expect, test } from 'vitest';
import { checkPod, deletePod, putPod, putStatus } from '../../../../libs/model/pods/pod-operations.ts';
import { isReady, isTerminating } from '../../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { startController, workload } from '../../controller.fixture.ts';

const { Deployment } = kinds;
const web = (command: string, spec = {}) => workload(Deployment, 'web', command, { replicas: 3, ...spec });
const oneAtATime = { rollingUpdate: { maxSurge: 1, maxUnavailable: 0 } };
const webName = { name: { kind: 'Deployment', name: 'web' } };

test('a Deployment makes its pods from one template, scales, and replaces a pod that is deleted', async () => {
  const { rollOut, pods, podsOf, store, running } = await startController();
  await rollOut(web('v1', { replicas: 300 }), 300);
  expect(pods.templates.size).toBe(1);
  await rollOut(web('v1'), 3);
  const [victim] = podsOf('web');
  await store.write(deletePod(victim));
  await expect.poll(() => pods.pods.has(victim.key)).toBe(false);
  await expect.poll(() => running('web')).toEqual(['v1', 'v1', 'v1']);
});

test('an update keeps to its bounds across a change of leader, counting pods until they have exited', async () => {
  const { rollOut, apply, pods, podsOf, fleet, running, failOver } = await startController();
  await rollOut(web('v1', { strategy: oneAtATime }), 3);
  const totals: number[] = [];
  const serving: number[] = [];
  pods.onChange(() => {
    totals.push(podsOf('web').length);
    serving.push(podsOf('web').filter((pod) => isReady(pod.status) && !isTerminating(pod)).length);
  });
  fleet.slowExits = true;
  await apply(web('v2', { strategy: oneAtATime }));
  await expect.poll(() => running('web')).toEqual(['v1', 'v1', 'v1?', 'v2']);
  await failOver();
  fleet.slowExits = false;
  await expect.poll(() => running('web')).toEqual(['v2', 'v2', 'v2']);
  expect([Math.min(...serving), Math.max(...totals)]).toEqual([3, 4]);
});

test('a pod is ready before it is available, by minReadySeconds', async () => {
  const { apply, get } = await startController();
  await apply(web('v1', { minReadySeconds: 500 }));
  const status = async () => (await get(Deployment, 'web')).status;
  await expect.poll(status).toMatchObject({ readyReplicas: 3, availableReplicas: 0 });
  await apply(web('v1', { minReadySeconds: 1 }));
  await expect.poll(status).toMatchObject({ availableReplicas: 3 });
});

test('an update that stalls is reverted, says why until the next change, and disturbs no old pod', async () => {
  const { rollOut, apply, running, podsOf, condition, get } = await startController();
  await rollOut(web('v1'), 3);
  const before = podsOf('web').map((pod) => pod.metadata.uid);
  await apply(web('broken', { progressDeadlineSeconds: 1 }));
  const progressing = () => condition(Deployment, 'web', 'Progressing');
  await expect.poll(progressing).toMatchObject({ status: 'False', reason: 'Reverted' });
  await expect.poll(() => running('web')).toEqual(['v1', 'v1', 'v1']);
  await expect.poll(async () => (await get(Deployment, 'web')).status.replicas).toBe(3);
  expect((await progressing()).message).toMatch(
    /^no progress for 1s: pod web-\S+ is not ready; reverted to revision 1$/,
  );
  expect(podsOf('web').map((pod) => pod.metadata.uid)).toEqual(before);
  await rollOut(web('v2'), 3);
  expect((await progressing()).status).toBe('True');
});

test('an update with no legal step names the conflict at once, and fails at the deadline', async () => {
  const { rollOut, apply, running, fleet, condition } = await startController({ nodes: 1 });
  const spec = { replicas: 1, strategy: { ...oneAtATime, autoRevert: false } };
  await rollOut(web('v1', spec), 1);
  fleet.full.add('n1');
  await apply(web('v2', spec));
  const message = expect.stringContaining(
    'no node can take a new pod (no room), and maxUnavailable (0) lets no old pod stop',
  );
  const progressing = () => condition(Deployment, 'web', 'Progressing');
  await expect.poll(progressing).toMatchObject({ status: 'True', reason: 'Blocked', message });
  await apply(web('v2', { ...spec, progressDeadlineSeconds: 1 }));
  await expect.poll(progressing).toMatchObject({ status: 'False', reason: 'ProgressDeadlineExceeded', message });
  expect(running('web')).toEqual(['v1', 'v2?']);
});

test('a canary pauses after each round, and a crash does not widen it', async () => {
  const { rollOut, apply, edit, running, get, podsOf, store, pods, failOver } = await startController();
  const strategy = { ...oneAtATime, pauseAfterEachRound: true };
  await rollOut(web('v1', { strategy }), 3);
  await apply(web('v2', { strategy }));
  const state = async () => [(await get(Deployment, 'web')).spec.paused, ...running('web')];
  const resume = () => edit(Deployment, 'web', ({ spec }) => void Object.assign(spec, { paused: false }));
  await expect.poll(state).toEqual([true, 'v1', 'v1', 'v2']);
  await failOver();
  const old = podsOf('web').find((pod) => pod.spec.containers[0].command[0] === 'v1');
  await store.write(deletePod(old));
  await expect.poll(() => pods.pods.has(old.key)).toBe(false);
  await expect.poll(state).toEqual([true, 'v1', 'v1', 'v2']);
  await resume();
  await expect.poll(state).toEqual([true, 'v1', 'v2', 'v2']);
  await resume();
  await expect.poll(state).toEqual([false, 'v2', 'v2', 'v2']);
});

test('a paused Deployment scales on its old revision, and takes up a new template only when resumed', async () => {
  const { rollOut, apply, running } = await startController();
  await rollOut(web('v1', { replicas: 1 }), 1);
  await apply(web('v2', { replicas: 2, paused: true }));
  await expect.poll(() => running('web')).toEqual(['v1', 'v1']);
  await rollOut(web('v2', { replicas: 2 }), 2);
});

test('history is bounded, and going back to a revision renumbers it', async () => {
  const { rollOut, rpc } = await startController();
  for (const command of ['v1', 'v2', 'v3', 'v2'])
    await rollOut(web(command, { replicas: 1, revisionHistoryLimit: 1 }), 1);
  const history = async () =>
    (await rpc.listRevisions(webName)).revisions.map((each) => [
      each.number,
      each.template.spec.containers[0].command[0],
      each.pods,
    ]);
  await expect.poll(history).toEqual([
    [3, 'v3', 0],
    [4, 'v2', 1],
  ]);
});

test('a pod that was resized to what the new template asks for is kept', async () => {
  const { rollOut, podsOf, store } = await startController();
  const sized = (cpu: string) =>
    web('v1', {
      replicas: 2,
      pod: { containers: [{ name: 'main', command: ['v1'], resources: { limits: { cpu } } }] },
    });
  await rollOut(sized('1'), 2);
  const [resized, other] = podsOf('web');
  await store.write([putPod({ ...resized.stored, spec: sized('2').spec.template.spec }, resized.entry.revision)]);
  await rollOut(sized('2'), 2);
  const uids = podsOf('web').map((pod) => pod.metadata.uid);
  expect(uids).toContain(resized.metadata.uid);
  expect(uids).not.toContain(other.metadata.uid);
});

test('the replacement of a failed pod is held to its node for retainNodeSeconds', async () => {
  const { rollOut, podsOf, store } = await startController();
  await rollOut(web('v1', { replicas: 1, pod: { retainNodeSeconds: 60 } }), 1);
  const [failed] = podsOf('web');
  await store.write([checkPod(failed), putStatus(failed, { ...failed.status, phase: 'Failed' })]);
  await expect.poll(() => podsOf('web').map((pod) => pod.stored.requiredNode)).toEqual([failed.node]);
  expect(Date.parse(podsOf('web')[0].stored.requiredUntil)).toBeGreaterThan(Date.now());
});

test('pods that fail at once are replaced after a growing wait, not in a spin', async () => {
  const { apply, pods } = await startController();
  const createdAt: number[] = [];
  pods.onChange((_key, next, previous) => previous ?? createdAt.push(Date.parse(next.metadata.creationTimestamp)));
  await apply(web('fail', { replicas: 1 }));
  await expect.poll(() => createdAt.length).toBeGreaterThanOrEqual(3);
  expect(createdAt[2] - createdAt[0]).toBeGreaterThanOrEqual(990);
});

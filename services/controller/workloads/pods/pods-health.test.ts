import { expect, test } from 'vitest';
import { healthOf } from '../../../../libs/decisions/kinds/definitions.ts';
import { putStatus } from '../../../../libs/model/pods/pod-operations.ts';
import { type Kind, kinds } from '../../../../libs/model/resources/kinds.ts';
import { objectOf, startController, workload } from '../../controller.fixture.ts';
import { statusFor } from '../../fleet.fixture.ts';

async function start(flags = {}) {
  const controller = await startController({ flags });
  const health = (kind: Kind) =>
    expect.poll(async () => {
      const { state, why } = healthOf(await controller.get(kind, 'web'));
      return `${state}: ${why}`;
    });
  return { ...controller, health };
}

test.each(['Deployment', 'StatefulSet', 'DaemonSet'])('a %s says which pod crashes after its rollout', async (name) => {
  const { rollOut, podsOf, store, health } = await start();
  const kind = kinds[name];
  await rollOut(workload(kind, 'web', 'v1', kind === kinds.DaemonSet ? {} : { replicas: 2 }), 2);
  await health(kind).toBe('healthy: ');
  const become = (index: number, fate: string) => store.write([putStatus(podsOf('web')[index], statusFor(fate))]);
  const cause = (index: number) =>
    `pod ${podsOf('web')[index].metadata.name}: container main: CrashLoopBackOff: exited with code 3`;
  await become(1, 'crash');
  await health(kind).toBe(`degraded: 1 of 2 available; ${cause(1)}`);
  await become(0, 'crash');
  await health(kind).toBe(`failed: 0 of 2 available; ${cause(0)}`);
  await Promise.all([become(0, 'v1'), become(1, 'v1')]);
  await health(kind).toBe('healthy: ');
});

test('a Job says that its pod fits nowhere, until it does', async () => {
  const { apply, fleet, health } = await start();
  fleet.full.add('n1').add('n2');
  await apply(workload(kinds.Job, 'web', 'done'));
  await health(kinds.Job).toMatch(/^degraded: 0 of 1 complete.*; pod web-\S+: no room$/);
  fleet.full.clear();
  await health(kinds.Job).toBe('healthy: ');
});

test("a StatefulSet says that another pod has its pod's name", async () => {
  const { apply, health } = await start();
  await apply(objectOf(kinds.Pod, 'web-0', { spec: { containers: [{ name: 'main', command: ['v1'] }] } }));
  await apply(workload(kinds.StatefulSet, 'web', 'v1', { replicas: 1 }));
  await health(kinds.StatefulSet).toBe('failed: 0 of 1 available; a pod that is not its own has the name web-0');
});

test('what a silent node last said of a crashing pod is unknown, and holds again when it returns', async () => {
  const { apply, podsOf, fleet, health } = await start({ nodeUnknownAfter: '500ms' });
  await apply(workload(kinds.StatefulSet, 'web', 'crash', { replicas: 1 }));
  await health(kinds.StatefulSet).toMatch(/^failed: .*CrashLoopBackOff/);
  fleet.silent.add(podsOf('web')[0].node);
  await health(kinds.StatefulSet).toMatch(/^unknown: 0 of 1 available; pod web-0: n\d is silent$/);
  fleet.silent.clear();
  await health(kinds.StatefulSet).toMatch(/^failed: .*CrashLoopBackOff/);
});

test('a DaemonSet is not healthy while one of its nodes is silent', async () => {
  const { rollOut, fleet, health } = await start({ nodeUnknownAfter: '500ms' });
  await rollOut(workload(kinds.DaemonSet, 'web', 'v1'), 2);
  fleet.silent.add('n2');
  await health(kinds.DaemonSet).toMatch(/^degraded: 1 of 1 available; pod web-\S+: n2 is silent/);
});

import { expect, test } from 'vitest';
import { kinds } from '../../../libs/resources/kinds.ts';
import { findCondition } from '../../../libs/resources/metadata.ts';
import { birthOf } from '../../../libs/service/process-lock.ts';
import { deploymentManifest, shell } from '../../support/pods.ts';
import { readyPids } from '../../support/shop.ts';
import { useServices } from './replicated.fixture.ts';

const services = useServices({ BERTH_NODE_UNKNOWN_AFTER: '3s', BERTH_REPLACE_PODS_AFTER: '3s' });
let pids: Record<string, number> = {};

/** Adds a replica, which takes every service, and checks that it cost no earlier one its process. */
async function expectToGrow(): Promise<void> {
  const replicas = Object.keys(pids).length + 1;
  const manifest = JSON.stringify(deploymentManifest('web', replicas, [shell('exec sleep 600')]));
  const before = pids;
  const applied = services.berth(['apply', '-f', '-'], manifest);
  await expect.poll(async () => Object.keys(await readyPids(services))).toHaveLength(replicas);
  pids = await readyPids(services);
  expect(await applied).toMatchObject({ code: 0 });
  expect(pids).toMatchObject(before);
  expect(Object.values(pids).filter((pid) => birthOf(pid))).toHaveLength(replicas);
  expect(await services.client.list(kinds.Pod)).toHaveLength(replicas);
}

test('a first replica runs', expectToGrow);

test.each([{ roles: ['storage'] }, { roles: ['pod-source', 'scheduler-offer', 'controller'] }])(
  'paused leaders are replaced, and disturb no pod when they lead again: $roles',
  async ({ roles }) => {
    const formers = roles.map((role) => services.first(role));
    const standbys = roles.map((role) => services.serve(role));
    await Promise.all(standbys.map((standby) => standby.waitFor(/ has started/)));
    const seen = formers.map((former) => former.output().length);
    for (const former of formers) former.child.kill('SIGSTOP');
    await expectToGrow();
    for (const former of formers) former.child.kill('SIGCONT');
    for (const [index, former] of formers.entries())
      await expect.poll(() => former.output().slice(seen[index])).toContain('lost the lease');
    await Promise.all(standbys.map((standby) => standby.stop('SIGTERM')));
    await expectToGrow();
  },
);

test('work goes on after NATS is restarted', async () => {
  await services.restart('nats', () => services.first('controller').waitFor(/NATS is unreachable/));
  await expectToGrow();
});

test('work goes on after etcd was away for longer than every lease', async () => {
  const controller = services.first('controller');
  const seen = controller.output().length;
  await services.restart('etcd', () => expect.poll(() => controller.output().slice(seen)).toContain('lost the lease'));
  await expectToGrow();
});

test("a silent node's pods are replaced, and it stops them when it returns", async () => {
  const podsOn = async (node: string) =>
    (await services.client.list(kinds.Pod)).filter(({ spec }) => spec?.nodeName === node);
  const stranded = (await podsOn('node-2')).map(({ metadata }) => pids[metadata?.name ?? ''] as number);
  expect(stranded).not.toEqual([]);
  services.first('node-2').child.kill('SIGSTOP');
  await expect.poll(() => podsOn('node-2')).toEqual([]);
  expect(await podsOn('node-1')).toHaveLength(Object.keys(pids).length);

  services.first('node-2').child.kill('SIGCONT');
  await expect.poll(() => stranded.filter((pid) => birthOf(pid))).toEqual([]);
  const readiness = async () =>
    (await services.client.list(kinds.Node)).map(({ status }) => findCondition(status?.conditions, 'Ready')?.status);
  await expect.poll(readiness).toEqual(['True', 'True']);
});

test('an agent that comes back an hour slow and a controller a day fast cost no pod, and draw a warning', async () => {
  pids = await readyPids(services);
  const shift = (name: string, hours: number) => {
    const script = `const real = Date.now; Date.now = () => real() + ${hours * 3_600_000};`;
    return services.serve(name, { NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(script)}` });
  };
  await services.first('controller').stop('SIGTERM');
  await services.first('node-1').stop('SIGTERM');
  await shift('node-1', -1).waitFor(/ is ready/);
  shift('controller', 24);
  const warned = async () => (await services.client.list(kinds.Event)).filter(({ reason }) => reason === 'ClockSkew');
  await expect.poll(async () => (await warned()).map(({ involvedObject }) => involvedObject?.name)).toContain('node-1');
  await expectToGrow();
});

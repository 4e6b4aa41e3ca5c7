import { expect, test } from 'vitest';
import { deletePod } from '../../../libs/model/pods/pod-operations.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { objectOf, startController, workload } from '../controller.fixture.ts';

const db = (command: string, spec = {}) => workload(kinds.StatefulSet, 'db', command, { replicas: 3, ...spec });
const logs = (command: string, spec = {}) => workload(kinds.DaemonSet, 'logs', command, spec);

test('a StatefulSet that is given its old template back replaces the broken replica and no other', async () => {
  const { rollOut, apply, podsOf, running } = await startController();
  await rollOut(db('v1'), 3);
  const before = podsOf('db').map(({ metadata }) => metadata.uid);
  expect(podsOf('db').map(({ metadata }) => metadata.name)).toEqual(['db-0', 'db-1', 'db-2']);
  await apply(db('broken'));
  await expect.poll(() => running('db')).toEqual(['broken?', 'v1', 'v1']);
  await rollOut(db('v1'), 3);
  expect(podsOf('db').map(({ metadata }) => before.includes(metadata.uid))).toEqual([true, true, false]);
});

test('below the partition a pod returns on the old revision, and under OnDelete on the new', async () => {
  const { rollOut, apply, podsOf, running, store } = await startController();
  const replace = async (ordinal: number) => {
    const pod = podsOf('db')[ordinal];
    await store.write(deletePod(pod));
    await expect.poll(() => podsOf('db').some(({ metadata }) => metadata.uid === pod.metadata.uid)).toBe(false);
  };
  await rollOut(db('v1'), 3);
  await apply(db('v2', { updateStrategy: { rollingUpdate: { partition: 2 } } }));
  await expect.poll(() => running('db')).toEqual(['v1', 'v1', 'v2']);
  await replace(0);
  await expect.poll(() => running('db')).toEqual(['v1', 'v1', 'v2']);
  await apply(db('v3', { updateStrategy: { type: 'OnDelete' } }));
  await replace(1);
  await expect.poll(() => running('db')).toEqual(['v1', 'v2', 'v3']);
});

test('a StatefulSet made again under its name waits for the old pod to exit', async () => {
  const { rollOut, apply, remove, running, fleet, get } = await startController();
  await rollOut(db('v1', { replicas: 1 }), 1);
  fleet.slowExits = true;
  await remove(kinds.StatefulSet, 'db');
  await apply(db('v2', { replicas: 1 }));
  await expect.poll(async () => (await get(kinds.StatefulSet, 'db')).status?.observedGeneration).toBe(1);
  await expect.poll(() => running('db')).toEqual(['v1?']);
  fleet.slowExits = false;
  await expect.poll(() => running('db')).toEqual(['v2']);
});

test("a DaemonSet follows nodes' labels, and stays on a node that is tainted later", async () => {
  const { rollOut, edit, podsOf, apply, get } = await startController({ nodes: 3 });
  const label = (name: string, labels: object) =>
    edit(kinds.Node, name, ({ metadata }) => void Object.assign(metadata, { labels }));
  const nodes = () =>
    podsOf('logs')
      .map(({ node }) => node)
      .sort();
  const pod = { nodeSelector: { logs: 'yes' } };
  await Promise.all(['n1', 'n2'].map((name) => label(name, { logs: 'yes' })));
  await rollOut(logs('v1', { pod }), 2);
  await rollOut(logs('v2', { pod }), 2);
  await Promise.all([label('n1', {}), label('n3', { logs: 'yes' })]);
  await expect.poll(nodes).toEqual(['n2', 'n3']);
  await apply(objectOf(kinds.Node, 'n2', { spec: { taints: [{ key: 'busy', effect: 'NoSchedule' }] } }));
  await expect.poll(async () => (await get(kinds.DaemonSet, 'logs')).status.desiredReplicas).toBe(1);
  expect(nodes()).toEqual(['n2', 'n3']);
});

import { expect, test } from 'vitest';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { useCluster } from '../support/cluster.ts';

const cluster = useCluster({ nodes: 2, env: { BERTH_STOP_DELAY: '0' } });
const berth = (line: string) => cluster().berth(...line.split(' '));
const podsOf = (app: string) => cluster().client.list(kinds.Pod, { labelSelector: `app=${app}` });
const pidsOf = async (app: string) => (await podsOf(app)).map(({ status }) => status.containerStatuses[0]?.pid);

function manifest(kind: string, name: string, { spec = {}, pod = {}, container = {} } = {}): string {
  const labels = { app: name };
  const containers = [{ name: 'main', command: ['sleep', '600'], ...container }];
  const template = { metadata: { labels }, spec: { containers, terminationGracePeriodSeconds: 2, ...pod } };
  const selector = kind === 'Job' ? undefined : { matchLabels: labels };
  return JSON.stringify({
    apiVersion: kinds[kind].apiVersion,
    kind,
    metadata: { name },
    spec: { selector, template, ...spec },
  });
}

test('a resize restarts nothing, reaches the template, and stops at a node without room', async () => {
  const container = { resources: { requests: { cpu: '10m' }, limits: { memory: '64Mi' } } };
  await cluster().apply(manifest('Deployment', 'cache', { spec: { replicas: 2 }, container }), '--wait');
  const pids = await pidsOf('cache');
  const resized = await berth('resize deploy/cache --requests cpu=20m --limits memory=128Mi');
  expect(resized).toMatchObject({ code: 0, stdout: 'deployment/cache resized\n' });
  expect((await berth('rollout status deploy/cache')).code).toBe(0);
  expect(await pidsOf('cache')).toEqual(pids);
  const sizes = { requests: { cpu: '20m' }, limits: { memory: '128Mi' } };
  const { spec } = await cluster().client.get(kinds.Deployment, 'cache');
  expect(spec.template.spec.containers[0].resources).toMatchObject(sizes);
  for (const { status } of await podsOf('cache')) expect(status.containerStatuses[0].resources).toMatchObject(sizes);

  const tooLarge = await berth('resize deploy/cache --requests cpu=5000');
  expect(tooLarge).toMatchObject({ code: 1, stderr: expect.stringContaining('0 of 2 pods were resized') });
});

test('a rescheduled replica comes back under its name, on the node kept for it', async () => {
  await cluster().apply(manifest('StatefulSet', 'db'), '--wait');
  const [before] = await podsOf('db');
  expect((await berth('reschedule db-0 --retain-node 1m')).code).toBe(0);
  const successors = async () => (await podsOf('db')).filter(({ metadata }) => metadata.uid !== before.metadata.uid);
  await expect
    .poll(successors)
    .toMatchObject([{ metadata: { name: 'db-0' }, spec: { nodeName: before.spec.nodeName } }]);
});

test('a DaemonSet goes where the label and the licence are, and a NoExecute taint removes it', async () => {
  const container = { resources: { limits: { 'example.com/licence': '1' } } };
  await Promise.all([berth('node label node-2 logs=yes'), berth('node resource node-2 example.com/licence=1')]);
  await cluster().apply(manifest('DaemonSet', 'logs', { pod: { nodeSelector: { logs: 'yes' } }, container }), '--wait');
  expect(await podsOf('logs')).toMatchObject([{ spec: { nodeName: 'node-2' } }]);
  expect((await berth('node taint -l logs=yes repair:NoExecute')).code).toBe(0);
  await expect.poll(() => podsOf('logs')).toEqual([]);
  await berth('node taint node-2 repair-');
  await expect.poll(() => podsOf('logs')).toHaveLength(1);
});

test("each of an Indexed Job's pods is told its index", async () => {
  const container = { command: ['sh', '-c', 'echo "part $JOB_COMPLETION_INDEX"'] };
  const spec = { completions: 2, parallelism: 2, completionMode: 'Indexed' };
  await cluster().apply(manifest('Job', 'parts', { spec, container, pod: { restartPolicy: 'Never' } }), '--wait');
  const logs = await Promise.all((await podsOf('parts')).map(({ metadata }) => berth(`logs ${metadata.name}`)));
  expect(logs.map(({ stdout }) => stdout)).toEqual(['part 0\n', 'part 1\n']);
});

test.each([
  ['retried', { backoffLimit: 1 }, 'try 2\nfailed\n'],
  ['once', { backoffLimit: 0 }, 'try 1\nfailed\n'],
  ['late', { activeDeadlineSeconds: 10 }, 'try 1\n'],
])('the last output of the OnFailure Job %s can be read after it has failed', async (name, spec, output) => {
  const script = `echo >>tries; echo try $(($(wc -l <tries))); sleep ${name === 'late' ? 600 : 0.5}; echo failed; exit 3`;
  const parts = { spec, container: { command: ['sh', '-c', script] }, pod: { restartPolicy: 'OnFailure' } };
  await expect(cluster().apply(manifest('Job', name, parts), '--wait')).rejects.toThrow(Object.keys(spec)[0]);
  await expect.poll(async () => (await podsOf(name)).map(({ status }) => status.phase)).toEqual(['Failed']);
  expect((await berth(`logs job/${name}`)).stdout).toBe(output);
});

test('an update that its own uniqueness rule blocks says so, and the old replicas keep running', async () => {
  const pod = { constraints: [{ attribute: 'hostname', op: 'UNIQUE' }] };
  const spec = { replicas: 2, strategy: { rollingUpdate: { maxSurge: 1, maxUnavailable: 0 } } };
  await cluster().apply(manifest('Deployment', 'edge', { spec, pod }), '--wait');
  const pids = await pidsOf('edge');
  const update = manifest('Deployment', 'edge', {
    spec: { ...spec, progressDeadlineSeconds: 6 },
    pod,
    container: { command: ['sleep', '601'] },
  });
  await expect(cluster().apply(update, '--wait')).rejects.toThrow(
    /UNIQUE.*maxUnavailable \(0\) lets no old pod stop first/,
  );
  await expect.poll(() => pidsOf('edge')).toEqual(pids);
});

test('an update puts no new replica beside a UNIQUE one that is slow to stop', async () => {
  const pod = { constraints: [{ attribute: 'hostname', op: 'UNIQUE' }], terminationGracePeriodSeconds: 1 };
  const spec = { replicas: 2, strategy: { rollingUpdate: { maxSurge: 2, maxUnavailable: 2 } } };
  const version = (cpu: string) => {
    const container = { command: ['sh', '-c', 'trap "" TERM; sleep 600'], resources: { requests: { cpu } } };
    return manifest('Deployment', 'slow', { spec, pod, container });
  };
  await cluster().apply(version('10m'), '--wait');
  const nodeOf = new Map<string, string>();
  let update: Promise<unknown> | undefined;
  let waited = false;
  for await (const { changes } of cluster().client.watch(kinds.Pod, { labelSelector: 'app=slow' })) {
    update ??= cluster().apply(version('20m'), '--wait');
    // Removals first, since one batch can hold an exit and the bind that it allowed.
    for (const { object, removed } of changes.toSorted((a, b) => Number(b.removed) - Number(a.removed))) {
      if (removed) nodeOf.delete(object.metadata.uid);
      else nodeOf.set(object.metadata.uid, object.spec.nodeName);
    }
    const taken = [...nodeOf.values()].filter(Boolean);
    expect(new Set(taken).size).toBe(taken.length);
    waited ||= nodeOf.size > 2;
    if (waited && nodeOf.size === 2 && taken.length === 2) break;
  }
  await update;
});

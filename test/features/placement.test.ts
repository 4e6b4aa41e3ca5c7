import { statSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { ClusterService } from '../../gen/berth/v1/cluster_service_pb.ts';
import { parseObjects } from '../../libs/decisions/manifest/read.ts';
import { kinds, wrap } from '../../libs/model/resources/kinds.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { runBerth, useCluster } from '../support/cluster.ts';

const cluster = useCluster({ nodes: 0, simulatedNodes: 5 });

interface Shape {
  kind?: string;
  replicas?: number;
  requests?: object;
  rules?: object;
  extra?: object;
}

function workload(name: string, { kind = 'Deployment', replicas = 1, requests = {}, rules, extra }: Shape = {}) {
  const spec = { containers: [{ name: 'main', command: ['true'], resources: { requests } }], ...rules };
  const labels = { app: name };
  if (kind === 'Pod') return { apiVersion: 'v1', kind, metadata: { name, labels }, spec };
  const common = { selector: { matchLabels: labels }, template: { metadata: { labels }, spec }, ...extra };
  const own = {
    Deployment: { replicas },
    StatefulSet: { replicas, serviceName: name, podManagementPolicy: 'Parallel' },
  };
  return { apiVersion: 'apps/v1', kind, metadata: { name }, spec: { ...common, ...own[kind] } };
}

const text = (...objects: object[]) => objects.map((object) => JSON.stringify(object)).join('\n---\n');
const berthWith = (input: string, ...args: string[]) => runBerth(cluster().env, [...args, '-f', '-'], input);
const put = (...objects: object[]) => cluster().client.apply(parseObjects(text(...objects)));
const unique = { constraints: [{ attribute: 'hostname', op: 'UNIQUE' }] };

/** Each pod's app, with its node, "waits", or "?" until the scheduler has said. */
async function fates(): Promise<string[]> {
  const pods = await cluster().client.list(kinds.Pod);
  const fateOf = ({ spec, status }) => spec.nodeName || (status.conditions.length > 0 ? 'waits' : '?');
  return pods.map((pod) => `${pod.metadata.labels.app} ${fateOf(pod)}`).sort();
}

async function clear(): Promise<void> {
  const { client } = cluster();
  for (const kind of [kinds.Deployment, kinds.StatefulSet, kinds.DaemonSet, kinds.Pod]) {
    for (const { metadata } of await client.list(kind)) await client.delete(kind, metadata.name);
  }
  await expect.poll(fates).toEqual([]);
}

test('why names the shortfall, and following its advice places the pod', async () => {
  await put(workload('big', { kind: 'Pod', requests: { memory: '131Gi' } }));
  const { stdout } = await cluster().berth('why', 'big');
  expect(stdout).toContain('5 with too little memory');
  expect(stdout).toContain('sim-1 is 3 GiB short of memory');

  const why = JSON.parse((await cluster().berth('why', 'pod/big', '-o', 'json')).stdout);
  expect(why).toMatchObject({ nodes: 5, reasons: [{ reason: 'resource', nodes: 5 }] });
  const [, memory] = /memory request to (\w+)/.exec(why.advice);
  await put(workload('big', { kind: 'Pod', requests: { memory } }));
  await expect.poll(fates).toEqual(['big sim-1']);
  expect(await cluster().berth('why', 'nobody')).toMatchObject({ code: 1, stderr: expect.stringMatching(/no pod/) });
  await clear();
});

test('plan shows the diff, hides secrets, changes nothing, and names the fix for an update that cannot move', async () => {
  const secret = (word: string) => ({
    apiVersion: 'v1',
    kind: 'Secret',
    metadata: { name: 'key' },
    stringData: { word },
  });
  const extra = { strategy: { rollingUpdate: { maxSurge: 1, maxUnavailable: 0 } } };
  const web = (cpu: number) => workload('web', { replicas: 5, requests: { cpu }, rules: unique, extra });
  await cluster().apply(text(web(1), secret('first')), '--wait');
  const before = await fates();

  const { code, stdout, stderr } = await berthWith(text(web(2), secret('second')), 'plan');
  expect(code, stderr).toBe(0);
  expect(stdout).toContain('~ spec.template.spec.containers[0].resources.requests.cpu: "1" -> "2"');
  expect(stdout).toContain('~ data.word: (hidden) -> (hidden)');
  expect(stdout).toContain('sim-1 already has a replica on it (hostname UNIQUE)');
  expect(stderr).toMatch(/would stall with 5 .* set maxUnavailable to 1/);
  expect(await fates()).toEqual(before);
  await clear();
});

test('a saved plan is applied as planned, and refused once its objects or the room have changed', async () => {
  const file = join(cluster().home, 'saved.plan');
  const api = (replicas: number) => workload('api', { replicas, requests: { cpu: 20 } });
  const save = (replicas: number) => berthWith(text(api(replicas)), 'plan', '--save', file);
  const applySaved = () => cluster().berth('plan', '--apply', file);
  const stale = { code: 1, stderr: expect.stringMatching(/stale, so nothing was applied/) };

  await save(1);
  expect(statSync(file).mode & 0o077).toBe(0);
  await put(workload('rival', { kind: 'Pod', requests: { cpu: 20 } }));
  expect(await applySaved()).toMatchObject(stale);
  await save(1);
  expect(await applySaved()).toMatchObject({ code: 0, stdout: 'deployment/api created\n' });
  await expect.poll(fates).toEqual(['api sim-2', 'rival sim-1']);

  await save(2);
  await put({ ...api(1), metadata: { name: 'api', labels: { by: 'colleague' } } });
  expect(await applySaved()).toMatchObject(stale);
  await writeFile(file, 'kind: Pod');
  expect((await applySaved()).stderr).toMatch(/is not a plan/);
  await clear();
});

test('plan equals what apply then does on an unchanged fleet', async () => {
  const shape = fc.record({
    kind: fc.constantFrom('Deployment', 'Deployment', 'StatefulSet', 'DaemonSet', 'Pod'),
    replicas: fc.integer({ min: 1, max: 7 }),
    requests: fc.record({ cpu: fc.integer({ min: 1, max: 16 }), memory: fc.constantFrom('1Gi', '20Gi', '50Gi') }),
    rules: fc.constantFrom({}, unique, { placementStrategy: 'binpack' }),
  });
  const { client } = cluster();
  for (const shapes of fc.sample(fc.array(shape, { minLength: 2, maxLength: 5 }), { seed: 7, numRuns: 8 })) {
    const objects = parseObjects(text(...shapes.map((each, index) => workload(`w${index}`, each))));
    const { forecast } = await createClient(ClusterService, client.channel).plan({ resources: objects.map(wrap) });
    const appOf = (pod: string) => /\/(w\d)/.exec(pod)[1];
    const planned = [
      ...forecast.placed.map(({ pod, node }) => `${appOf(pod)} ${node}`),
      ...forecast.pending.flatMap(({ pods }) => pods.map((pod) => `${appOf(pod)} waits`)),
    ];
    await client.apply(objects);
    await expect.poll(fates).toEqual(planned.sort());
    await clear();
  }
});

test('simulate needs no cluster, and lists only the pods it had to place', async () => {
  const machine = (name: string, status = {}) => ({
    ...{ apiVersion: 'v1', kind: 'Node', metadata: { name } },
    status: { allocatable: { cpu: 2, memory: '4Gi' }, ...status },
  });
  const input = text(
    machine('n1'),
    machine('n2'),
    machine('n3', { conditions: [{ type: 'Ready', status: 'False' }] }),
    workload('old', { kind: 'Pod', requests: { cpu: 2 }, rules: { nodeName: 'n1' } }),
    workload('db', { kind: 'StatefulSet', replicas: 2, requests: { cpu: '1500m' } }),
  );
  const env = { ...cluster().env, BERTH_HOME: join(cluster().home, 'nothing-here') };
  const { code, stdout } = await runBerth(env, ['simulate', '-f', '-', '-o', 'json'], input);
  expect(code).toBe(0);
  const reasons = {
    n1: 'n1 is 1.5 cores short of cpu',
    n2: 'n2 is 1 core short of cpu',
    n3: 'n3 has made no recent offer',
  };
  expect(JSON.parse(stdout)).toEqual({
    placed: [{ pod: 'default/db-0', node: 'n2' }],
    pending: [{ pod: 'default/db-1', reasons }],
  });
});

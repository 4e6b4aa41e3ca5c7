import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { beforeAll, expect, test, vi } from 'vitest';
import { ClusterService } from '../../gen/berth/v1/cluster_service_pb.ts';
import { parseObjects } from '../../libs/decisions/manifest/read.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { runBerth, useCluster } from '../support/cluster.ts';
import { projectRoot } from '../support/programs.ts';

const cluster = useCluster({
  nodes: 0,
  simulatedNodes: 3,
  env: { BERTH_SIMULATED_DISK: 'Directory:default=10Gi,LVM:burst=10Gi,LVM:main=100Gi', BERTH_VOLUME_RETRY: '100ms' },
});

const apply = (...objects: object[]) =>
  cluster().client.apply(parseObjects(objects.map((each) => JSON.stringify(each)).join('\n')));
const list = async (kind, prefix: string) =>
  (await cluster().client.list(kind)).filter(({ metadata }) => metadata.name.startsWith(prefix));
const get = async (kind, name: string) => (await list(kind, name)).find(({ metadata }) => metadata.name === name);
const volumesOf = async (prefix: string) =>
  (await list(kinds.PersistentVolume, '')).filter(({ spec }) => spec.claimRef?.name.startsWith(prefix));
const nodesOf = async (prefix: string) => (await list(kinds.Pod, prefix)).map(({ spec }) => spec.nodeName);
const claimStatus = async (name: string) => (await get(kinds.PersistentVolumeClaim, name))?.status;
const remove = (kind: string, name: string, namespace = 'default') =>
  cluster().client.resources.delete({ names: [{ kind, name, namespace }] });

const lvmClass = (name: string, rest = {}) => ({
  apiVersion: 'storage.k8s.io/v1',
  kind: 'StorageClass',
  metadata: { name },
  provisioner: 'berth/local',
  parameters: { volumeType: 'LVM', vgName: name === 'burst' ? name : 'main' },
  ...rest,
});
const claimSpec = (storage: string, rest = {}) => ({
  storageClassName: 'main',
  resources: { requests: { storage } },
  ...rest,
});
const claim = (name: string, storage: string, rest = {}) => ({
  apiVersion: 'v1',
  kind: 'PersistentVolumeClaim',
  metadata: { name },
  spec: claimSpec(storage, rest),
});
const podSpec = (cpu: string, rest = {}) => ({
  containers: [{ name: 'main', command: ['true'], resources: { requests: { cpu } } }],
  ...rest,
});
const mounting = (claimName: string) => ({ volumes: [{ name: 'data', persistentVolumeClaim: { claimName } }] });
const pod = (name: string, rest = {}) => ({
  apiVersion: 'v1',
  kind: 'Pod',
  metadata: { name },
  spec: podSpec('0', rest),
});
const on = (hostname: string) => ({ nodeSelector: { hostname } });

function workload(kind: string, name: string, spec: object, rest: object) {
  const labels = { app: name };
  return {
    apiVersion: 'apps/v1',
    kind,
    metadata: { name },
    spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec }, ...rest },
  };
}

beforeAll(async () => {
  await apply(
    lvmClass('burst'),
    lvmClass('main', { allowVolumeExpansion: true }),
    lvmClass('scratch', { reclaimPolicy: 'Delete', volumeBindingMode: 'Immediate' }),
  );
  await vi.waitUntil(async () => (await list(kinds.NodeLocalStorage, '')).length === 3, 30_000);
});

test('the example database gets a rack and a volume for each replica, where plan said', async () => {
  await apply(
    ...[1, 2, 3].map((n) => ({
      apiVersion: 'v1',
      kind: 'Node',
      metadata: { name: `sim-${n}`, labels: { rack: `r${n}` } },
    })),
  );
  const file = join(projectRoot, 'examples', 'database.yaml');
  const plan = await cluster().berth('plan', '-f', file, '-o', 'json');
  await cluster().apply(await readFile(file, 'utf8'), '--wait');
  const nodes = await nodesOf('db-');
  expect(JSON.parse(plan.stdout).forecast.placed.map(({ node }) => node)).toEqual(nodes);
  expect(new Set(nodes).size).toBe(3);
  expect((await get(kinds.Pod, 'db-1')).spec.volumes[0].persistentVolumeClaim.claimName).toBe('data-db-1');
  await expect
    .poll(async () => (await cluster().berth('get', 'pvc')).stdout)
    .toMatch(new RegExp(`data-db-2 +Bound +pvc-\\S+ +256Mi +berth-directory +${nodes[2]}`));
});

test('five claims of 3Gi at once on a 10Gi group place three, across a crash, and why says what the rest lack', async () => {
  const volumeClaimTemplates = [{ metadata: { name: 'data' }, spec: claimSpec('3Gi', { storageClassName: 'burst' }) }];
  await apply(
    workload('StatefulSet', 'burst', podSpec('0', on('sim-1')), {
      replicas: 5,
      podManagementPolicy: 'Parallel',
      volumeClaimTemplates,
    }),
  );
  await cluster().kill('SIGKILL');
  await cluster().restart();
  const waits = async () =>
    (await list(kinds.Pod, 'burst')).filter(({ status }) =>
      status.conditions[0]?.message.includes('1 with too little free storage'),
    );
  await expect.poll(waits).toHaveLength(2);
  await expect.poll(async () => (await nodesOf('burst')).sort()).toEqual(['', '', 'sim-1', 'sim-1', 'sim-1']);
  expect(await volumesOf('data-burst')).toHaveLength(3);
  const { stdout } = await cluster().berth('why', (await waits())[0].metadata.name);
  expect(stdout).toContain('sim-1 is 2 GiB short in volume group burst');
  expect(stdout).toContain('to 1Gi');

  await apply(claim('data-burst-4', '1Gi', { storageClassName: 'burst' }));
  await expect.poll(async () => (await get(kinds.Pod, 'burst-4')).spec.nodeName).toBe('sim-1');
});

test('a stopped replica gets its node back from a flood, until its workload is deleted', async () => {
  const volumeClaimTemplates = [{ metadata: { name: 'data' }, spec: claimSpec('1Gi') }];
  const scale = (replicas: number) =>
    apply(workload('StatefulSet', 'kept', podSpec('20', on('sim-2')), { replicas, volumeClaimTemplates }));
  const flooded = async () => (await nodesOf('flood')).filter(Boolean).length;
  await scale(1);
  await expect.poll(() => nodesOf('kept')).toEqual(['sim-2']);
  await scale(0);
  await expect.poll(() => nodesOf('kept')).toEqual([]);
  await apply(workload('Deployment', 'flood', podSpec('10', on('sim-2')), { replicas: 3 }));
  await expect.poll(flooded).toBe(1);
  await scale(1);
  await expect.poll(() => nodesOf('kept')).toEqual(['sim-2']);
  expect(await flooded()).toBe(1);
  await remove('StatefulSet', 'kept');
  await expect.poll(flooded).toBe(3);
  expect(await claimStatus('data-kept-0')).toMatchObject({ phase: 'Bound' });
});

test('a claim outlasts its deletion while in use, and its data is kept for the next claim that names it', async () => {
  await apply(claim('precious', '2Gi'), pod('owner', mounting('precious')));
  await expect.poll(() => claimStatus('precious')).toMatchObject({ phase: 'Bound' });
  const [{ metadata, spec }] = await volumesOf('precious');
  await expect(remove('PersistentVolume', metadata.name, '')).rejects.toThrow('is bound to the claim default/precious');
  await remove('PersistentVolumeClaim', 'precious');
  await expect.poll(() => claimStatus('precious')).toMatchObject({ conditions: [{ type: 'InUse' }] });
  await remove('Pod', 'owner');
  await expect.poll(() => volumesOf('precious')).toMatchObject([{ status: { phase: 'Released' } }]);

  await apply(claim('heir', '2Gi', { volumeName: metadata.name }), pod('heir', mounting('heir')));
  await expect.poll(() => nodesOf('heir')).toEqual([spec.allocation.node]);
  expect(await volumesOf('heir')).toMatchObject([{ metadata: { uid: metadata.uid } }]);
  expect(await cluster().berth('delete', 'pod/heir', 'pvc/heir', `pv/${metadata.name}`)).toMatchObject({ code: 0 });
  expect(await volumesOf('heir')).toEqual([]);
});

test('delete --delete-data takes a retained volume with its claim, and is only for claims', async () => {
  await apply(claim('spent', '2Gi'), pod('spender', mounting('spent')));
  await expect.poll(() => volumesOf('spent')).toMatchObject([{ spec: { persistentVolumeReclaimPolicy: 'Retain' } }]);
  const mistaken = await cluster().berth('delete', 'pod/spender', '--delete-data');
  expect(mistaken).toMatchObject({ code: 2, stderr: expect.stringContaining('--delete-data is for claims') });
  expect(await cluster().berth('delete', 'pod/spender', 'pvc/spent', '--delete-data')).toMatchObject({ code: 0 });
  await expect.poll(() => volumesOf('spent')).toEqual([]);
});

test('a volume grows if its group has room, and its snapshot restores on another node', async () => {
  await apply(claim('grown', '10Gi'), pod('grown', { ...mounting('grown'), ...on('sim-3') }));
  await expect.poll(() => claimStatus('grown')).toMatchObject({ phase: 'Bound' });
  const plan = await runBerth(cluster().env, ['plan', '-f', '-'], JSON.stringify(claim('grown', '900Gi')));
  expect(plan.stdout + plan.stderr).toContain('it would not grow, since sim-3 is 800 GiB short');
  await apply(claim('grown', '900Gi'));
  await expect
    .poll(async () => (await claimStatus('grown')).conditions[0]?.message)
    .toBe('sim-3 is 800 GiB short in volume group main');
  await apply(claim('grown', '20Gi'));
  await expect.poll(() => claimStatus('grown')).toMatchObject({ capacity: { storage: '20Gi' }, conditions: [] });
  await expect(apply(claim('grown', '5Gi'))).rejects.toThrow('cannot shrink');

  const dataSource = { kind: 'VolumeSnapshot', name: 'nightly' };
  await apply(
    {
      apiVersion: 'snapshot.storage.k8s.io/v1',
      kind: 'VolumeSnapshot',
      metadata: { name: 'nightly' },
      spec: { source: { persistentVolumeClaimName: 'grown' } },
    },
    claim('restored', '20Gi', { dataSource }),
    pod('restored', { ...mounting('restored'), ...on('sim-1') }),
    claim('viewed', '20Gi', { dataSource, accessModes: ['ReadOnlyMany'] }),
    pod('viewed', mounting('viewed')),
  );
  await expect
    .poll(() => volumesOf('restored'))
    .toMatchObject([{ spec: { allocation: { node: 'sim-1' }, origin: { node: 'sim-3', readOnly: false } } }]);
  await expect
    .poll(() => volumesOf('viewed'))
    .toMatchObject([{ spec: { allocation: { node: 'sim-3', bytes: 0n }, origin: { readOnly: true } } }]);
  for (const [kind, name] of [
    ['VolumeSnapshot', 'nightly'],
    ['Pod', 'viewed'],
    ['PersistentVolumeClaim', 'viewed'],
  ])
    await remove(kind, name);
  await expect.poll(() => list(kinds.VolumeSnapshot, '')).toEqual([]);
});

test('ephemeral and inline volumes go with their pod, and a Delete class wipes with the claim', async () => {
  const volumes = [
    { name: 'a', ephemeral: { volumeClaimTemplate: { spec: claimSpec('1Gi') } } },
    { name: 'b', csi: { driver: 'berth/local', volumeAttributes: { vgName: 'main' } } },
  ];
  await apply(pod('brief', { volumes }), claim('brief-podless', '1Gi', { storageClassName: 'scratch' }));
  await expect
    .poll(async () => (await volumesOf('brief')).map(({ status }) => status.provisioned))
    .toEqual([true, true, true]);
  await expect.poll(() => claimStatus('brief-podless')).toMatchObject({ phase: 'Bound' });
  await expect(apply(claim('brief-podless', '2Gi', { storageClassName: 'scratch' }))).rejects.toThrow(
    'allowVolumeExpansion',
  );
  await remove('Pod', 'brief');
  await remove('PersistentVolumeClaim', 'brief-podless');
  await expect.poll(() => volumesOf('brief')).toEqual([]);
});

test('replicas that share a new claim all go to its one volume, and are updated there', async () => {
  await apply(
    claim('shared', '1Gi'),
    workload('Deployment', 'shared', podSpec('0', mounting('shared')), { replicas: 6 }),
  );
  await expect.poll(async () => (await nodesOf('shared')).filter(Boolean)).toHaveLength(6);
  const volumes = await volumesOf('shared');
  expect([...new Set(await nodesOf('shared'))]).toEqual(volumes.map(({ spec }) => spec.allocation.node));
  const updated = workload('Deployment', 'shared', podSpec('1m', mounting('shared')), { replicas: 2 });
  await cluster().apply(JSON.stringify(updated), '--wait', '--timeout', '30s');
  await expect.poll(() => nodesOf('shared')).toEqual(Array(2).fill(volumes[0].spec.allocation.node));
});

test('simulate, given what get prints, finds the same shortage as the cluster', async () => {
  const file = join(cluster().home, 'dump.yaml');
  const { stdout } = await cluster().berth('get', 'nodes,nls,sc,pv,pvc', '-o', 'yaml');
  const wanted = [claim('huge', '900Gi'), pod('huge', mounting('huge'))];
  await writeFile(file, [stdout, ...wanted.map((each) => JSON.stringify(each))].join('\n---\n'));
  const [{ reasons }] = JSON.parse((await cluster().berth('simulate', '-f', file, '-o', 'json')).stdout).pending;
  await apply(...wanted);
  const { nearest } = await createClient(ClusterService, cluster().client.channel).why({ name: 'huge' });
  expect(nearest).toHaveLength(3);
  expect(reasons).toEqual(Object.fromEntries(nearest.map(({ node, message }) => [node, message])));
});

test('replicas go where plan and simulate said, follow their claim, and grow with it', async () => {
  const twice = lvmClass('twice', { parameters: { copies: '2' }, allowVolumeExpansion: true });
  const asking = (storage: string, annotations = {}) => ({
    ...claim('mirrored', storage, { storageClassName: 'twice' }),
    metadata: { name: 'mirrored', annotations },
  });
  const wanted = [twice, asking('1Gi'), pod('mirrored', mounting('mirrored'))];
  const [file, dump] = ['mirrored.yaml', 'fleet.yaml'].map((name) => join(cluster().home, name));
  await writeFile(file, wanted.map((each) => JSON.stringify(each)).join('\n---\n'));
  await writeFile(dump, (await cluster().berth('get', 'nodes,nls,pv', '-o', 'yaml')).stdout);
  const [planned, simulated] = await Promise.all([
    cluster().berth('plan', '-f', file),
    cluster().berth('simulate', '-f', dump, file),
  ]);
  await apply(...wanted);
  const states = async () => (await volumesOf('mirrored'))[0]?.status.replicas.map(({ state }) => state);
  await expect.poll(states).toEqual(['Current']);
  const [{ spec, status }] = await volumesOf('mirrored');
  expect(planned.stdout).toContain(`1 pod on ${spec.allocation.node}; volume replicas on ${status.replicas[0].node}`);
  expect(simulated.stdout).toMatch(/VOLUME REPLICAS\ndefault\/mirrored +sim-\d +sim-\d/);

  await apply(asking('1Gi', { 'berth/copies': '3' }));
  await expect.poll(states).toEqual(['Current', 'Current']);
  await apply(asking('2Gi'));
  const sizes = async () => (await volumesOf('mirrored'))[0].spec.copies.map(({ allocation }) => allocation.bytes);
  await expect.poll(sizes).toEqual(Array(5).fill(2n * 1024n ** 3n));
  await apply(asking('2Gi', { 'berth/copies': '1' }));
  await expect.poll(sizes).toEqual([]);
});

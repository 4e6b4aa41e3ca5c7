import { randomBytes } from 'node:crypto';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterEach, expect, test } from 'vitest';
import { WorkloadService } from '../../gen/berth/v1/workload_service_pb.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { createClient } from '../../libs/transport/rpc/client.ts';
import { useCluster } from '../support/cluster.ts';
import { applyAll, deploymentManifest, readyPods } from '../support/pods.ts';
import { idle, QUICK_VOLUMES, refusalOf, setManifest, succeed, volumeOf } from '../support/volumes.ts';

const NODES = ['node-1', 'node-2', 'node-3'];
const cluster = useCluster({ nodes: 3, env: { ...QUICK_VOLUMES, BERTH_VOLUME_IMAGES: 'off', BERTH_NODE_CPU: '4' } });
const berth = (...args: string[]) => succeed(cluster(), ...args);
const volume = (claim: string) => volumeOf(cluster(), claim);
const asking = (cpu: string) => ({ ...idle, resources: { requests: { cpu } } });
const among = (...nodes: string[]) => ({
  constraints: [{ attribute: 'hostname', op: 'LIKE', value: nodes.join('|') }],
});

/** Applies the workloads while only node-1 takes pods. */
async function startOnFirst(...workloads: { metadata: { name: string }; spec: { replicas: number } }[]) {
  await berth('node', 'cordon', 'node-2', 'node-3');
  await applyAll(cluster(), ...workloads);
  for (const { metadata, spec } of workloads) await readyPods(cluster(), metadata.name, spec.replicas);
  await berth('node', 'uncordon', 'node-2', 'node-3');
}

/** On node-1, and too large to move at 10Ki a second. */
async function largeVolume(claim: string): Promise<Buffer> {
  const data = randomBytes(8 << 20);
  await berth('volume', 'create', claim, '--size', '32Mi', '--node', 'node-1');
  await writeFile(join((await volume(claim)).path, 'data'), data);
  return data;
}

async function expectMoved(claim: string, data: Buffer): Promise<void> {
  const { node, path } = await volume(claim);
  expect(node).not.toBe('node-1');
  expect(data.equals(await readFile(join(path, 'data')))).toBe(true);
}

const slowDrain = () => refusalOf(cluster(), 'node', 'drain', 'node-1', '--bandwidth', '10Ki', '--timeout', '1s');
const drain = () => berth('node', 'drain', 'node-1', '--timeout', '60s');
const lastMove = async (claim: string) => {
  const { name, dataGeneration } = await volume(claim);
  return cluster().client.get(kinds.VolumeMove, `drain-${name}-${dataGeneration}`);
};

afterEach(async () => {
  const { client } = cluster();
  await berth('node', 'uncordon', ...NODES);
  for (const kind of [kinds.Deployment, kinds.StatefulSet, kinds.PersistentVolumeClaim])
    for (const { metadata } of await client.list(kind)) await client.delete(kind, metadata.name).catch(() => {});
  await expect.poll(() => client.list(kinds.PersistentVolumeClaim)).toEqual([]);
  for (const { metadata } of await client.list(kinds.PersistentVolume))
    await client.delete(kinds.PersistentVolume, metadata.name).catch(() => {});
  await expect.poll(() => client.list(kinds.PersistentVolume)).toEqual([]);
  await expect.poll(() => client.list(kinds.Pod)).toEqual([]);
});

test('a drain that follows a cancelled one moves the volume', async () => {
  const data = await largeVolume('cancelled');
  expect(await slowDrain()).toContain('was not drained within 1s');
  await berth('node', 'uncordon', 'node-1');
  await expect.poll(async () => (await lastMove('cancelled'))?.status?.phase).toBe('Cancelled');
  await drain();
  await expectMoved('cancelled', data);
});

test('a drain that finds the last one being undone starts its move again', async () => {
  const data = await largeVolume('undone');
  await slowDrain();
  const move = await lastMove('undone');
  const { client } = cluster();
  const workloads = createClient(WorkloadService, client.channel);
  const cancelled = {
    ...move,
    metadata: { ...move.metadata, resourceVersion: '' },
    spec: { ...move.spec, cancel: true },
  };
  await client.apply([cancelled]);
  await workloads.drain({ node: 'node-1', cordon: true });
  await expect.poll(async () => (await workloads.drain({ node: 'node-1' })).remaining).toEqual([]);
  await expectMoved('undone', data);
});

test("a drain that is run again gives its own bandwidth to the last one's move", async () => {
  const data = await largeVolume('capped');
  await slowDrain();
  await drain();
  await expectMoved('capped', data);
});

test('a plan names each pod that no other node can take, counting the others that leave', async () => {
  await startOnFirst(
    setManifest('db', asking('2'), { spec: among('node-1', 'node-2') }),
    setManifest('tied', idle, { spec: among('node-1') }),
    deploymentManifest('pinned', 1, [idle], among('node-1')),
    deploymentManifest('web', 2, [asking('900m')], among('node-1', 'node-2')),
  );
  await applyAll(cluster(), deploymentManifest('resident', 1, [asking('1')], among('node-2')));
  await readyPods(cluster(), 'resident', 1);
  const plan = await berth('node', 'drain', 'node-1', '--plan');
  expect(plan).toMatch(/db-0 .* runs on node-2\n/);
  expect(plan).toMatch(/tied-0 .* no other node can take it: .*fails hostname/);
  expect(plan).toMatch(/pinned-\S+ .* no other node can take it: 0 of 3 nodes fit/);
  expect(plan.match(/web-\S+ .* runs on node-2\n/g)).toHaveLength(1);
  expect(plan.match(/web-\S+ .* no other node can take it: .*too little cpu/g)).toHaveLength(1);

  const forReboot = await berth('node', 'drain', 'node-1', '--plan', '--leave-volumes');
  expect(forReboot).toMatch(/db-0 .* runs on node-1\n/);
  expect(forReboot.match(/web-\S+ .* runs on node-2\n/g)).toHaveLength(2);
});

test('the volumes of a set that is scaled to zero move together, to where its pod may run', async () => {
  const mounts = ['data', 'log'].map((name) => ({ name, mountPath: `/${name}` }));
  const set = setManifest('parked', { ...idle, volumeMounts: mounts }, { spec: among('node-1', 'node-3') });
  const [template] = set.spec.volumeClaimTemplates;
  set.spec.volumeClaimTemplates.push({ ...template, metadata: { name: 'log' } });
  await startOnFirst(set);
  await applyAll(cluster(), { ...set, spec: { ...set.spec, replicas: 0 } });
  await expect.poll(() => cluster().client.list(kinds.Pod)).toEqual([]);
  expect(await refusalOf(cluster(), 'volume', 'move', 'log-parked-0', '--to', 'node-2')).toContain('hostname');
  await berth('volume', 'move', 'data-parked-0');
  expect([(await volume('data-parked-0')).node, (await volume('log-parked-0')).node]).toEqual(['node-3', 'node-3']);
  await applyAll(cluster(), set);
  await readyPods(cluster(), 'parked', 1);
});

test('pods that share a volume move only to a node that has room for all of them', async () => {
  await berth('volume', 'create', 'shared', '--size', '32Mi', '--node', 'node-1');
  const volumes = [{ name: 'data', persistentVolumeClaim: { claimName: 'shared' } }];
  await applyAll(
    cluster(),
    deploymentManifest('sharing', 2, [asking('1500m')], { volumes }),
    deploymentManifest('resident', 1, [asking('2')], among('node-2')),
  );
  await Promise.all([readyPods(cluster(), 'sharing', 2), readyPods(cluster(), 'resident', 1)]);
  expect(await refusalOf(cluster(), 'volume', 'move', 'shared', '--to', 'node-2')).toContain('1 core short of cpu');
  expect(await berth('node', 'drain', 'node-1', '--plan')).toMatch(/default\/shared .* node-3 /);
});

import { existsSync } from 'node:fs';
import { readdir, readFile, rename, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { useCluster } from '../support/cluster.ts';
import { applyAll, readyPods } from '../support/pods.ts';
import { idle, QUICK_VOLUMES, recordWriter, refusalOf, setManifest, succeed, volumeOf } from '../support/volumes.ts';

// Plain folders, as an agent without root has. test/heavy/{disks,lvm} cover images, whole disks and LVM.
const cluster = useCluster({ nodes: 3, env: { ...QUICK_VOLUMES, BERTH_VOLUME_IMAGES: 'off' } });
const berth = (...args: string[]) => succeed(cluster(), ...args);
const refusal = (...args: string[]) => refusalOf(cluster(), ...args);
const volume = (claim: string) => volumeOf(cluster(), claim);
const linesOf = async (file: string) => (await readFile(file, 'utf8').catch(() => '')).split('\n').filter(Boolean);

test('a drain takes the data along, within the budget, and every acknowledged record survives', async () => {
  const acknowledged = join(cluster().home, 'acknowledged');
  const budget = (minAvailable: number) => ({
    apiVersion: 'policy/v1',
    kind: 'PodDisruptionBudget',
    metadata: { name: 'db' },
    spec: { minAvailable, selector: { matchLabels: { app: 'db' } } },
  });
  const spec = { constraints: [{ attribute: 'hostname', op: 'UNIQUE' }] };
  await applyAll(cluster(), setManifest('db', recordWriter(acknowledged), { replicas: 2, spec }), budget(2));
  await readyPods(cluster(), 'db', 2);
  const [before, other] = [await volume('data-db-0'), await volume('data-db-1')];
  const spare = ['node-1', 'node-2', 'node-3'].find((node) => node !== before.node && node !== other.node);
  expect(await berth('node', 'drain', before.node, '--plan')).toMatch(
    new RegExp(`default/data-db-0 +[\\d.]+ \\w+ +${spare} +restart`),
  );
  expect(await berth('node', 'drain', before.node, '--plan', '--leave-volumes')).not.toContain('data-db-0');
  expect(await refusal('volume', 'move', 'data-db-0', '--to', other.node)).toContain('hostname');

  const draining = berth('node', 'drain', before.node);
  const move = async () => (await cluster().client.list(kinds.VolumeMove)).find(({ status }) => status?.source);
  await expect.poll(async () => (await move())?.status?.message).toContain('the disruption budget db needs 2 ready');
  expect(await refusal('delete', 'volumemove', (await move())?.metadata?.name ?? '')).toContain('cancel it first');
  await applyAll(cluster(), budget(1));
  expect(await draining).toContain('drained');

  const after = await volume('data-db-0');
  expect(after).toMatchObject({ node: spare, dataGeneration: 2 });
  expect(after.copies).toEqual([]);
  expect(existsSync(before.path)).toBe(false);
  await expect.poll(async () => (await linesOf(`${acknowledged}.db-0`)).at(-1)).toContain(spare);
  const acknowledgements = (await linesOf(`${acknowledged}.db-0`)).map((line) => Number.parseInt(line, 10));
  const records = (await linesOf(join(after.path, 'records'))).map(Number);
  expect(records).toEqual(records.map((_, index) => index + 1));
  expect(acknowledgements).toEqual([...new Set(acknowledgements)].filter((number) => number <= records.length));
  await berth('node', 'uncordon', before.node);
  await cluster().client.delete(kinds.StatefulSet, 'db');
});

test('a cancelled move leaves the volume where it was, and no second copy', async () => {
  await berth('volume', 'create', 'slow', '--size', '32Mi', '--node', 'node-1');
  const before = await volume('slow');
  await writeFile(join(before.path, 'big'), Buffer.alloc(8 << 20, 1));
  await berth('volume', 'move', 'slow', '--to', 'node-2', '--bandwidth', '100Ki', '--detach');
  const copy = before.path.replace('node-1', 'node-2');
  await expect.poll(() => existsSync(join(copy, 'big'))).toBe(true);

  expect(await berth('volume', 'cancel', 'slow')).toContain('cancelled');
  expect(await volume('slow')).toEqual(before);
  expect(existsSync(copy)).toBe(false);
});

test('a snapshot restores on another node, and an export imports, each as the volume was', async () => {
  await berth('volume', 'create', 'files', '--size', '16Mi', '--node', 'node-1');
  const { path } = await volume('files');
  await writeFile(join(path, 'note'), 'then');
  await berth('volume', 'snapshot', 'files', 'nightly');
  await writeFile(join(path, 'note'), 'now');

  const archive = join(cluster().home, 'files.tar');
  await Promise.all([
    berth('volume', 'restore', 'nightly', 'restored', '--node', 'node-2'),
    berth('volume', 'export', 'files', '-f', archive),
    berth('volume', 'create', 'imported', '--size', '16Mi', '--node', 'node-3'),
    berth('volume', 'grow', 'files', '64Mi'),
  ]);
  expect(await readFile(join((await volume('restored')).path, 'note'), 'utf8')).toBe('then');
  expect((await volume('files')).bytes).toBe(64n << 20n);

  const imported = await volume('imported');
  await writeFile(`${archive}.cut`, (await readFile(archive)).subarray(0, 3074));
  expect(await refusal('volume', 'import', 'imported', '-f', `${archive}.cut`)).toMatch(/tar|archive/);
  expect(await readdir(dirname(imported.path), { recursive: true })).toEqual(['data']);
  await berth('volume', 'import', 'imported', '-f', archive);
  expect(await readFile(join(imported.path, 'note'), 'utf8')).toBe('now');
  expect(await refusal('volume', 'import', 'imported', '-f', archive)).toContain('already holds data');

  await berth('volume', 'replace', 'files', '--with', 'restored');
  expect((await volume('files')).node).toBe('node-2');
  expect(await readFile(join(path, 'note'), 'utf8')).toBe('now');
  expect(await berth('volume', 'list')).toMatch(/<none> +64Mi +Directory +node-1 .*Released, Ready,SizeNotEnforced/);
});

test('with its data missing a pod does not start, and no empty folder stands in', async () => {
  await applyAll(cluster(), setManifest('lone', idle));
  await readyPods(cluster(), 'lone', 1);
  const { path, name } = await volume('data-lone-0');
  expect(await refusal('volume', 'export', 'data-lone-0')).toContain('a pod is using it');
  const folder = dirname(path);
  await rename(folder, `${folder}.away`);
  await cluster().client.delete(kinds.Pod, 'lone-0');
  const waiting = async () => (await cluster().client.get(kinds.Pod, 'lone-0'))?.status?.containerStatuses[0]?.state;
  await expect.poll(waiting).toMatchObject({ waiting: { message: expect.stringContaining('its data is not in') } });
  expect(existsSync(folder)).toBe(false);

  await rename(`${folder}.away`, folder);
  await readyPods(cluster(), 'lone', 1);
  await cluster().client.delete(kinds.StatefulSet, 'lone');
  await cluster().client.delete(kinds.PersistentVolumeClaim, 'data-lone-0');
  const stored = () => cluster().client.get(kinds.PersistentVolume, name);
  await expect.poll(async () => (await stored())?.status?.phase).toBe('Released');
  expect(existsSync(path)).toBe(true);
  await cluster().client.delete(kinds.PersistentVolume, name);
  await expect.poll(stored).toBeUndefined();
  expect(existsSync(folder)).toBe(false);
});

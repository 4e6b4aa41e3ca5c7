import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { applyAll, readyPods } from '../../support/pods.ts';
import { idle, refusalOf, setManifest, succeed, volumeOf } from '../../support/volumes.ts';
import { useFleet } from './fleet.ts';

const folder = fs.mkdtempSync(join(tmpdir(), 'berth-loops-'));
const at = (name: string) => join(folder, name);
const run = (program: string, ...args: string[]) => execFileSync(program, args, { encoding: 'utf8' }).trim();
const loopOf = (name: string) => run('losetup', '--noheadings', '--output', 'NAME', '--associated', at(name));
const DISKS = ['a', 'b', 'c', 'used', 'mounted'];

// Registered before the fleet's, so it runs once the pods are gone.
afterAll(() => {
  run('sh', '-c', `umount --lazy ${at('mount')} || true`);
  for (const loop of DISKS.map(loopOf).filter(Boolean)) run('losetup', '--detach', loop);
  fs.rmSync(folder, { recursive: true });
});
const { cluster, restart } = useFleet();
const berth = (...args: string[]) => succeed(cluster(), ...args);
const volume = (claim: string) => volumeOf(cluster(), claim);
const inPod = (pod: string, script: string) => berth('exec', pod, '--', 'sh', '-c', script);
const startFirst = () =>
  restart(
    'n1',
    ...['a', 'b', 'used'].flatMap((name) => ['--volume-device', at(name)]),
    '--volume-mount-point',
    at('mount'),
    '--volume-directory',
    'default=:100Mi',
  );

async function removeSet(name: string): Promise<void> {
  await cluster().client.delete(kinds.StatefulSet, name);
  await expect.poll(() => cluster().client.list(kinds.Pod, { labelSelector: `app=${name}` })).toEqual([]);
}

async function wipe(claim: string): Promise<void> {
  const { name } = await volume(claim);
  await cluster().client.delete(kinds.PersistentVolumeClaim, claim);
  await expect.poll(() => cluster().client.get(kinds.PersistentVolume, name)).toBeUndefined();
}

beforeAll(async () => {
  for (const name of DISKS) {
    fs.writeFileSync(at(name), name === 'used' ? 'rows of a database' : '');
    fs.truncateSync(at(name), 40 << 20);
    run('losetup', '--find', at(name));
  }
  fs.mkdirSync(at('mount'));
  run('mkfs.ext4', '-q', loopOf('mounted'));
  run('mount', loopOf('mounted'), at('mount'));
  const mediaType = run('lsblk', '--noheadings', '--output', 'ROTA', loopOf('a')) === '1' ? 'hdd' : 'ssd';
  const classes = ['Device', 'MountPoint'].map((volumeType) => ({
    apiVersion: 'storage.k8s.io/v1',
    kind: 'StorageClass',
    metadata: { name: volumeType.toLowerCase() },
    provisioner: 'berth/local',
    reclaimPolicy: 'Delete',
    parameters: { volumeType, mediaType },
  }));
  await Promise.all([startFirst(), applyAll(cluster(), ...classes)]);
});

test('a disk that holds data is shown, but neither offered nor made into a pool', async () => {
  await expect
    .poll(async () => (await cluster().berth('node', 'disks', 'n1')).stdout)
    .toMatch(/used +40 MiB +not offered +it holds data/);
  expect(fs.readFileSync(at('used'), 'latin1')).toMatch(/^rows of a database/);
  const makePool = (disk: string) =>
    refusalOf(cluster(), 'node', 'disks', 'n1', '--make-pool', 'berth-test', '--device', disk);
  expect(await makePool(at('mounted'))).toContain('holds ext4');
  expect(await makePool(loopOf('c'))).toContain('a name that survives a reboot');
});

test('an image holds a pod to its size, grows, and is counted once after a restart', async () => {
  await applyAll(cluster(), setManifest('full', idle, { claim: { resources: { requests: { storage: '16Mi' } } } }));
  await readyPods(cluster(), 'full', 1);
  const fill = 'head -c 20000000 /dev/zero > /data/big';
  expect(await refusalOf(cluster(), 'exec', 'full-0', '--', 'sh', '-c', `echo kept > /data/note; ${fill}`)).toContain(
    'No space left',
  );
  await berth('volume', 'snapshot', 'data-full-0', 'before');
  const { code, stderr } = await cluster().berth('volume', 'grow', 'data-full-0', '40Mi');
  if (code !== 0) {
    // Without this capability, as in many containers, ext4 grows only between pods.
    expect(stderr).toContain('CAP_SYS_RESOURCE');
    await berth('delete', 'pod', 'full-0');
  }
  await expect.poll(async () => (await volume('data-full-0')).bytes).toBe(40n << 20n);
  await readyPods(cluster(), 'full', 1);
  expect(await inPod('full-0', `${fill} && cat /data/note`)).toBe('kept\n');

  await startFirst();
  await berth('volume', 'restore', 'before', 'rest', '--size', '44Mi', '--node', 'n1', '--timeout', '30s');
  expect(fs.readFileSync(join((await volume('rest')).path, 'note'), 'utf8')).toBe('kept\n');
  expect(await berth('node', 'disks', 'n1')).toMatch(/default +100 MiB +0 B/);
});

test('each replica finds its own disk after the devices swap names, and waits while it is absent', async () => {
  const manifest = setManifest('pair', idle, { replicas: 2, claim: { storageClassName: 'device' } });
  await applyAll(cluster(), manifest);
  for (const pod of await readyPods(cluster(), 'pair', 2)) await inPod(pod, 'echo owned by $HOSTNAME > /data/owner');
  await removeSet('pair');
  const volumes = [await volume('data-pair-0'), await volume('data-pair-1')];
  const [first, second] = [loopOf('a'), loopOf('b')];

  // As a reboot would leave them, with one disk slow to appear.
  await restart('n1');
  for (const { path } of volumes) run('sh', '-c', `umount ${path}/.. && rmdir $(dirname ${path})`);
  run('losetup', '--detach', first, second);
  await expect.poll(() => loopOf('a') + loopOf('b')).toBe('');
  // A test that runs beside this one may have taken the name.
  run('sh', '-c', `losetup ${first} ${at('b')} || losetup --find ${at('b')}`);
  await startFirst();
  await applyAll(cluster(), manifest);
  const onB = volumes.findIndex(({ pool }) => pool === at('b'));
  expect(await readyPods(cluster(), 'pair', 1)).toEqual([`pair-${onB}`]);
  await expect.poll(() => berth('volume', 'list')).toContain('Missing, no loop device shows');

  run('losetup', '--find', at('a'));
  for (const pod of await readyPods(cluster(), 'pair', 2)) expect(await inPod(pod, 'cat /data/owner')).toContain(pod);
  await removeSet('pair');
  for (const claim of ['data-pair-0', 'data-pair-1']) await wipe(claim);
  for (const name of ['a', 'b']) expect(fs.readFileSync(at(name)).equals(Buffer.alloc(40 << 20))).toBe(true);
});

test('with its mount absent a pod does not start, and the bare folder is left empty', async () => {
  const manifest = setManifest('whole', idle, {
    claim: { storageClassName: 'mountpoint', resources: { requests: { storage: '8Mi' } } },
  });
  await applyAll(cluster(), manifest);
  await readyPods(cluster(), 'whole', 1);
  await inPod('whole-0', 'echo kept > /data/note');
  await removeSet('whole');
  run('umount', '--lazy', at('mount'));
  await applyAll(cluster(), manifest);
  await expect.poll(() => berth('get', 'pods', '-l', 'app=whole', '-o', 'json')).toContain('nothing is mounted on');
  expect(fs.readdirSync(at('mount'))).toEqual([]);

  run('mount', loopOf('mounted'), at('mount'));
  await readyPods(cluster(), 'whole', 1);
  expect(await inPod('whole-0', 'cat /data/note')).toBe('kept\n');
  await removeSet('whole');
  await wipe('data-whole-0');
  expect(fs.readdirSync(at('mount'))).toEqual(['lost+found']);
});

test("a raw device moves to its very end, with its pod's other volume, and the source is wiped", async () => {
  const container = { ...idle, volumeDevices: [{ name: 'log', devicePath: '/dev/wal' }] };
  const manifest = setManifest('raw', container, { claim: { storageClassName: 'device' } });
  const [{ spec }] = manifest.spec.volumeClaimTemplates;
  manifest.spec.volumeClaimTemplates.push({ metadata: { name: 'log' }, spec: { ...spec, volumeMode: 'Block' } });
  await applyAll(cluster(), manifest);
  await readyPods(cluster(), 'raw', 1);
  await inPod('raw-0', 'echo kept > /data/note; printf last | dd of=/dev/wal bs=1M seek=39 conv=fsync status=none');

  await restart('n2', '--volume-device', at('c'));
  await expect.poll(() => refusalOf(cluster(), 'volume', 'move', 'log-raw-0')).toMatch(/n2 .*device/);
  DISKS.push('d');
  run('truncate', '--size', '40M', at('d'));
  run('losetup', '--find', at('d'));
  await restart('n2', '--volume-device', at('c'), '--volume-device', at('d'));
  await expect.poll(() => berth('node', 'disks', 'n2')).toContain(at('d'));
  expect(await berth('volume', 'move', 'log-raw-0')).toContain('moved to n2');
  expect(await inPod('raw-0', 'cat /data/note; dd if=/dev/wal bs=1M skip=39 status=none | head -c 4')).toBe(
    'kept\nlast',
  );
  for (const name of ['a', 'b']) expect(fs.readFileSync(at(name)).equals(Buffer.alloc(40 << 20))).toBe(true);
});

import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { unmountImage } from '../../support/loop-disk.ts';
import { applyAll, readyPods } from '../../support/pods.ts';
import { idle, refusalOf, setManifest, succeed, volumeOf } from '../../support/volumes.ts';
import { useFleet } from './fleet.ts';

const MIB = 1 << 20;
const folder = fs.mkdtempSync(join(tmpdir(), 'berth-pools-'));
const disk = join(folder, 'disk');
const shell = (script: string) => execFileSync('sh', ['-ec', script], { cwd: folder, encoding: 'utf8', stdio: 'pipe' });
const freeBytes = () => fs.statfsSync(disk).bavail * fs.statfsSync(disk).bsize;

// Registered before the fleet's, so it runs once the volumes are unmounted.
afterAll(() => {
  shell('umount --lazy disk');
  fs.rmSync(folder, { recursive: true });
});
const { cluster, restart, kill } = useFleet();
const berth = (...args: string[]) => succeed(cluster(), ...args);
const volume = (claim: string) => volumeOf(cluster(), claim);
const moves = () => cluster().client.list(kinds.VolumeMove);
const startFirst = () => restart('n1', '--volume-directory', `default=${disk}:1500Mi`);

async function wipe(claim: string) {
  const { name } = await volume(claim);
  await cluster().client.delete(kinds.PersistentVolumeClaim, claim);
  await expect
    .poll(async () => (await cluster().client.get(kinds.PersistentVolume, name))?.status?.phase)
    .toBe('Released');
  await cluster().client.delete(kinds.PersistentVolume, name);
  await expect.poll(() => cluster().client.get(kinds.PersistentVolume, name)).toBeUndefined();
}

beforeAll(async () => {
  shell('truncate -s 2G disk.img; mkfs.ext4 -q -m 0 disk.img; mkdir disk; mount -o loop disk.img disk');
  await Promise.all([startFirst(), restart('n2')]);
});

test("a claim's room is allocated at once, stays so under fstrim, and goes with the pool's last image", async () => {
  const before = freeBytes();
  await berth('volume', 'create', 'roomy', '--size', '1Gi', '--node', 'n1');
  const { path, pooled } = await volume('roomy');
  expect(pooled).toBe(true);
  expect(fs.statfsSync(path).ffree).toBeGreaterThan(260_000);
  const left = freeBytes();
  expect((before - left) / MIB).toBeGreaterThan(1024);
  expect((before - left) / MIB).toBeLessThan(1200);
  shell(`for top in ${path} ${dirname(path)}/../../pools/default; do fstrim $top || true; done; sync -f disk`);
  expect(freeBytes()).toBeLessThanOrEqual(left);

  await wipe('roomy');
  expect(fs.readdirSync(join(disk, 'berth-n1'))).toEqual([]);
  await expect.poll(() => before - freeBytes()).toBeLessThan(MIB);
});

test('an image that had no room for a pool enters one by a move to its own node, and keeps its snapshot', async () => {
  shell(`fallocate -l ${freeBytes() - 200 * MIB} disk/neighbour`);
  await applyAll(cluster(), setManifest('small', idle, { spec: { nodeSelector: { 'kubernetes.io/hostname': 'n1' } } }));
  await readyPods(cluster(), 'small', 1);
  const outside = await volume('data-small-0');
  expect(outside).toMatchObject({ pooled: false, sizeEnforced: true });
  await berth('exec', 'small-0', '--', 'sh', '-c', 'echo then > /data/note');
  await berth('volume', 'snapshot', 'data-small-0', 'frozen');
  await berth('exec', 'small-0', '--', 'sh', '-c', 'echo now > /data/note');
  expect(await refusalOf(cluster(), 'volume', 'move', 'data-small-0', '--to', 'n1')).toContain('there is no room');
  expect((await cluster().berth('doctor')).stdout).toContain('1 volume outside a pool');

  shell('rm disk/neighbour');
  expect(await berth('volume', 'move', 'data-small-0', '--to', 'n1')).toContain('moved to n1');
  await expect.poll(() => volume('data-small-0')).toMatchObject({ pooled: true, dataGeneration: 1, copies: [] });
  await readyPods(cluster(), 'small', 1);
  expect(await berth('exec', 'small-0', '--', 'sh', '-c', 'cat /data/note; echo more >> /data/note')).toBe('now\n');
  expect(await refusalOf(cluster(), 'volume', 'move', 'data-small-0', '--to', 'n1')).toContain('already on n1');
  await berth('volume', 'restore', 'frozen', 'thawed', '--node', 'n2');
  expect(fs.readFileSync(join((await volume('thawed')).path, 'note'), 'utf8')).toBe('then\n');
});

test('a pool that an agent mounted, and died before naming, gets its name from the next agent', async () => {
  shell('mv disk/berth-n1/pool.xfs disk/berth-n1/pool.xfs.new');
  await startFirst();
  await expect.poll(() => fs.readdirSync(join(disk, 'berth-n1'))).toContain('pool.xfs');
});

test('a raw image sends its data and what changes meanwhile, once, even if either agent restarts', async () => {
  await berth('volume', 'create', 'raw', '--size', '128Mi', '--block', '--node', 'n1');
  const content = Buffer.alloc(128 * MIB);
  const { path } = await volume('raw');
  function write(offset: number, length: number) {
    const device = fs.openSync(path, 'r+');
    randomBytes(length).copy(content, offset);
    fs.writeSync(device, content, offset, length, offset);
    fs.closeSync(device);
  }
  write(64 * MIB, 12 * MIB);
  await berth('volume', 'snapshot', 'raw', 'raw-then');
  const then = Buffer.from(content);

  await berth('volume', 'move', 'raw', '--to', 'n2', '--bandwidth', '1Mi', '--detach');
  const status = async () => (await moves()).find(({ metadata }) => metadata.name.startsWith('raw'))?.status;
  const sent = (mebibytes: number) =>
    expect.poll(async () => (await status())?.sentBytes).toBeGreaterThan(mebibytes * MIB);
  await sent(2);
  expect((await cluster().client.list(kinds.PersistentVolume)).flatMap(({ spec }) => spec.copies)).toMatchObject([
    { role: 'Incoming', generation: 2, allocation: { node: 'n2' } },
    { role: 'Clone', allocation: { node: 'n1', bytes: BigInt(128 * MIB) } },
  ]);
  await restart('n2');
  await sent(5);
  await startFirst();
  await sent(8);
  for (const mebibyte of [0, 65, 127]) write(mebibyte * MIB + 8192, 8192);
  await expect.poll(async () => (await status())?.phase, { timeout: 90_000 }).toBe('Succeeded');

  expect((await status()).sentBytes).toBeLessThan(14 * MIB);
  expect(fs.readFileSync((await volume('raw')).path).equals(content)).toBe(true);
  await berth('volume', 'restore', 'raw-then', 'raw-again', '--node', 'n2');
  expect(fs.readFileSync((await volume('raw-again')).path).equals(then)).toBe(true);
});

test('a file system whose damage needs a person stays Failed until e2fsck has passed it', async () => {
  await berth('volume', 'create', 'damaged', '--size', '16Mi', '--node', 'n1');
  const { name, path } = await volume('damaged');
  const state = async () => (await cluster().client.get(kinds.PersistentVolume, name))?.status?.data;
  const top = dirname(path);
  const image = join(top, '../../pools/default', `${basename(top)}.img`);
  fs.writeFileSync(join(path, 'note'), 'kept');
  await kill('n1');
  await unmountImage(top, image);
  // A file in no folder, which e2fsck -p leaves to a person.
  shell(`printf 'write /etc/passwd lost\\nunlink lost\\nssv state 3\\n' | debugfs -w ${image}`);
  shell(`mkdir ${top}; mount -o loop,errors=remount-ro ${image} ${top}; mount -o remount,ro ${top}`);
  await startFirst();
  await expect.poll(async () => (await state())?.message).toContain('RUN fsck MANUALLY');
  await startFirst();
  expect(await refusalOf(cluster(), 'volume', 'move', 'damaged', '--to', 'n2')).toContain('is Failed');

  await kill('n1');
  shell(`e2fsck -y ${image} || [ $? = 1 ]`);
  await startFirst();
  expect(fs.readFileSync(join((await volume('damaged')).path, 'note'), 'utf8')).toBe('kept');
});

test('a claim that is smaller than the least image moves', async () => {
  await berth('volume', 'create', 'tiny', '--size', '1Mi', '--node', 'n2');
  fs.writeFileSync(join((await volume('tiny')).path, 'note'), 'kept');
  await berth('volume', 'move', 'tiny', '--to', 'n1');
  expect(fs.readFileSync(join((await volume('tiny')).path, 'note'), 'utf8')).toBe('kept');
});

test('an XFS image moves by its extents, and grows where it has arrived', async () => {
  await applyAll(cluster(), {
    apiVersion: 'storage.k8s.io/v1',
    kind: 'StorageClass',
    metadata: { name: 'xfs' },
    provisioner: 'berth/local',
    allowVolumeExpansion: true,
    parameters: { volumeType: 'Directory', 'csi.storage.k8s.io/fstype': 'xfs' },
  });
  await berth('volume', 'create', 'other', '--size', '300Mi', '--class', 'xfs', '--node', 'n2');
  const file = async () => join((await volume('other')).path, 'note');
  fs.writeFileSync(await file(), 'kept');
  const { ino } = fs.statSync(await file());
  await berth('volume', 'move', 'other', '--to', 'n1');
  // An image that exists stays one.
  await restart('n1', '--volume-directory', `default=${disk}:1500Mi`, '--volume-images', 'off');
  await berth('volume', 'grow', 'other', '400Mi');
  expect([fs.readFileSync(await file(), 'utf8'), fs.statSync(await file()).ino]).toEqual(['kept', ino]);
  expect(fs.statfsSync(await file()).blocks * 4096).toBeGreaterThan(320 * MIB);
});

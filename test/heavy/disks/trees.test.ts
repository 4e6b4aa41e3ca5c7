import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { claimManifest, PATIENTLY, runBeside, storedVolumeOf, userManifest, userOf } from '../../support/claims.ts';
import { createLoopDisk, type LoopDisk, run } from '../../support/loop-disk.ts';
import { applyAll, shell } from '../../support/pods.ts';
import { refusalOf, succeed, volumeOf } from '../../support/volumes.ts';
import { useFleet } from './fleet.ts';
import { BEFORE_SLY_CHANGES, DESCRIBE, ENTRY_KINDS, SLY_CHANGES, treeScript } from './random-tree.ts';

const SEED = Number(process.env.TEST_SEED ?? 1);
const folder = mkdtempSync(join(tmpdir(), 'berth-trees-'));
const at = (name: string) => join(folder, name);
const disks: LoopDisk[] = [];
const loops: string[] = [];

// Registered before the fleet's, so it runs once the pods are gone.
afterAll(async () => {
  for (const loop of loops) run('losetup', '--detach', loop);
  for (const disk of disks) await disk.close();
  rmSync(folder, { recursive: true });
});
const { cluster, restart } = useFleet();
const berth = (...args: string[]) => succeed(cluster(), ...args);

/** Each has a mount point and a device, and a directory on the same kind of file system. */
const NODES = {
  n1: { type: 'ext4', images: 'auto' },
  n2: { type: 'xfs', images: 'auto' },
  n3: { type: 'ext4', images: 'off' },
  n4: { type: 'xfs', images: 'off' },
} as const;
const PLACES = {
  'an image': { node: 'n1', class: 'directory' },
  'a folder': { node: 'n3', class: 'directory' },
  'a mount point': { node: 'n1', class: 'mountpoint' },
  'a device': { node: 'n1', class: 'device' },
};
type Place = keyof typeof PLACES;
const EVERYWHERE = Object.keys(PLACES) as Place[];

beforeAll(async () => {
  const agents = Object.entries(NODES).map(([node, { type, images }]) => {
    const [directory, mountPoint, device] = ['directory', 'mount', 'device'].map((name) => at(`${node}-${name}`));
    disks.push(createLoopDisk(directory, type), createLoopDisk(mountPoint, type));
    run('truncate', '--size', '40M', device);
    loops.push(run('losetup', '--find', '--show', device));
    const flags = ['--volume-directory', `default=${directory}`, '--volume-mount-point', mountPoint];
    return restart(node, ...flags, '--volume-device', device, '--volume-images', images);
  });
  const mediaType = run('lsblk', '--noheadings', '--output', 'ROTA', loops[0]) === '1' ? 'hdd' : 'ssd';
  const classes = ['Directory', 'MountPoint', 'Device'].map((volumeType) => ({
    apiVersion: 'storage.k8s.io/v1',
    kind: 'StorageClass',
    metadata: { name: volumeType.toLowerCase() },
    provisioner: 'berth/local',
    reclaimPolicy: 'Delete',
    parameters: volumeType === 'Directory' ? { volumeType } : { volumeType, mediaType },
  }));
  await Promise.all([...agents, applyAll(cluster(), ...classes)]);
});

const linesOf = (text: string) => text.split('\n');
const treeIn = async (claim: string) => linesOf(await runBeside(cluster(), claim, DESCRIBE));
let claims = 0;

/** The name for a claim that is wiped when the test ends, or at `release`, so that its disk is free again. */
function newClaim(): string {
  const claim = `tree-${++claims}`;
  onTestFinished(() => release(claim));
  return claim;
}

async function release(claim: string): Promise<void> {
  const { client } = cluster();
  const volume = (await storedVolumeOf(cluster(), claim))?.metadata?.name;
  if (volume === undefined) return;
  if (await client.get(kinds.Deployment, claim)) await client.delete(kinds.Deployment, claim);
  await client.delete(kinds.PersistentVolumeClaim, claim);
  await vi.waitUntil(async () => !(await client.get(kinds.PersistentVolume, volume)), PATIENTLY);
}

/** As it stops, it runs the script of its claim's name, if there is one. */
const userFor = (claim: string) =>
  userManifest(claim, shell(`trap 'bash -e ${at(claim)}; exit' TERM; sleep infinity & wait`));

async function plant(place: { node: string; class: string }, script: string): Promise<string> {
  const claim = newClaim();
  await applyAll(
    cluster(),
    claimManifest(claim, place.node, '32Mi', { storageClassName: place.class }),
    userFor(claim),
  );
  await runBeside(cluster(), claim, script);
  return claim;
}

const WITHOUT_DEVICES = ENTRY_KINDS.filter((kind) => kind !== 'device');
/** tar has no entry for a socket, and takes each name of a FIFO for a FIFO of its own. */
const ARCHIVED = WITHOUT_DEVICES.filter((kind) => kind !== 'socket');
const LINKED_IN_ARCHIVES = ARCHIVED.filter((kind) => kind !== 'fifo');

describe(`a random tree arrives as it was (seed ${SEED})`, () => {
  test.for([
    // A volume keeps its type in a move, but a Directory volume takes the form that its node gives it.
    { what: 'between images and folders', class: 'directory', route: ['n1', 'n2', 'n3', 'n4', 'n1'] },
    { what: 'between mount points', class: 'mountpoint', route: ['n1', 'n2', 'n1'] },
    { what: 'between devices', class: 'device', route: ['n1', 'n2'] },
  ])('in moves $what, with what changes as its pod stops', async ({ what, route: [node, ...route], ...place }) => {
    const claim = await plant({ ...place, node }, treeScript(SEED, what, WITHOUT_DEVICES));
    for (const destination of route) {
      await runBeside(cluster(), claim, BEFORE_SLY_CHANGES);
      const last = at(`${claim}-for-${destination}`);
      writeFileSync(at(claim), `rm ${at(claim)}\n${SLY_CHANGES}\n${DESCRIBE} > ${last}`);
      await berth('volume', 'move', claim, '--to', destination, '--timeout', '180s');
      expect.soft(await treeIn(claim), `on ${destination}`).toEqual(linesOf(readFileSync(last, 'utf8')));
    }
  });

  test.for(['an image', 'a folder'] as const)('from a snapshot of %s, in a volume of each type', async (from) => {
    const claim = await plant(PLACES[from], treeScript(SEED, `snapshot of ${from}`, WITHOUT_DEVICES));
    const tree = await treeIn(claim);
    await berth('volume', 'snapshot', claim, claim);
    await runBeside(cluster(), claim, 'echo later > data/later');
    for (const to of EVERYWHERE) {
      const [copy, place] = [newClaim(), PLACES[to]];
      await berth('volume', 'restore', claim, copy, '--node', place.node, '--class', place.class, '--timeout', '180s');
      await applyAll(cluster(), userFor(copy));
      expect.soft(await treeIn(copy), `in ${to}`).toEqual(tree);
    }
  });

  test('through an export from, and an import into, a volume of each type', async () => {
    let claim = await plant(PLACES['a device'], treeScript(SEED, 'archives', ARCHIVED, LINKED_IN_ARCHIVES));
    const tree = await treeIn(claim);
    for (const to of EVERYWHERE) {
      await cluster().client.delete(kinds.Deployment, claim);
      await expect.poll(() => cluster().client.list(kinds.Pod, { labelSelector: `app=${claim}` })).toEqual([]);
      await berth('volume', 'export', claim, '-f', at(`${claim}.tar`));
      await release(claim);
      const copy = newClaim();
      await applyAll(cluster(), claimManifest(copy, PLACES[to].node, '32Mi', { storageClassName: PLACES[to].class }));
      await volumeOf(cluster(), copy);
      await berth('volume', 'import', copy, '-f', at(`${claim}.tar`));
      await applyAll(cluster(), userFor(copy));
      expect.soft(await treeIn(copy), `in ${to}`).toEqual(tree);
      claim = copy;
    }
  });

  test('with device nodes, from image to image', async () => {
    const claim = await plant(PLACES['an image'], treeScript(SEED, 'devices', ENTRY_KINDS));
    const tree = await treeIn(claim);
    await berth('volume', 'move', claim, '--to', 'n2', '--timeout', '180s');
    expect(await treeIn(claim)).toEqual(tree);
  });
});

// The first is not let into a plain folder. XFS holds the others, and ext4 does not.
test.for([
  { what: 'a device node', script: 'mknod data/culprit c 240 0' },
  {
    what: 'an attribute of 20 kB',
    script: `: > data/culprit; setfattr -n user.a -v ${'v'.repeat(20_000)} data/culprit`,
  },
  { what: 'a time in the year 2460', script: 'touch -d 2460-01-01 data/culprit' },
])('$what that cannot arrive fails the move by name, with the pod running', async ({ script }) => {
  const claim = await plant({ node: 'n4', class: 'directory' }, script);
  const [pod, tree] = [await userOf(cluster(), claim), await treeIn(claim)];
  const refusal = await refusalOf(cluster(), 'volume', 'move', claim, '--to', 'n3', '--timeout', '30s');
  expect(refusal).toMatch(/the move failed: .*culprit/);
  expect(await userOf(cluster(), claim)).toEqual(pod);
  expect(await treeIn(claim)).toEqual(tree);
});

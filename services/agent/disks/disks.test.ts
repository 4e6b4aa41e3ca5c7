import { randomUUID } from 'node:crypto';
import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { create, fromBinary } from '@bufbuild/protobuf';
import { expect, onTestFinished, test, vi } from 'vitest';
import { StepAnswerSchema } from '../../../gen/berth/internal/v1/disk_steps_pb.ts';
import { VolumeSchema } from '../../../gen/berth/v1/pod_pb.ts';
import { type PersistentVolume, PersistentVolumeSchema } from '../../../gen/berth/v1/volume_pb.ts';
import { createDeferred } from '../../../libs/basics/async/wait.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { codeOfFailure } from '../../../libs/basics/errors/failure.ts';
import { silentLogger } from '../../../libs/basics/process/logger.ts';
import { resolveSettings } from '../../../libs/basics/process/settings.ts';
import { newMetadata } from '../../../libs/model/resources/metadata.ts';
import { DISK_STEPS } from '../../../libs/model/volumes/disk-steps.ts';
import { createChannel } from '../../../libs/transport/rpc/channel.ts';
import { createCommandRegistry } from '../commands/registry.ts';
import { type Disks, openDisks } from './disks.ts';
import { addDiskHandlers } from './moves/steps.ts';
import { diskSettings } from './settings.ts';

const { seal, unseal, discard, copy } = DISK_STEPS;
const NOT_YET = { code: 'Aborted' };
const here = { node: 'n1', type: 'Directory', pool: 'extra', bytes: 1024n };
const there = { ...here, node: 'n2' };
const copies = (role: string, allocation: object) => [{ role, allocation }];
const claim = create(VolumeSchema, { name: 'data', persistentVolumeClaim: { claimName: 'data' } });

/** An agent's disks with one volume that a pod has written to. No server is involved. */
async function nodeWithData() {
  const top = fs.mkdtempSync(join(tmpdir(), 'berth-disks-'));
  const disk = join(top, 'disk');
  fs.mkdirSync(disk);
  const uid = randomUUID();
  const running = new Set<string>();
  const volumeDirectory = [{ name: 'extra', path: disk }];
  const settings = {
    ...resolveSettings(diskSettings),
    volumeDirectory,
    volumeImages: 'off',
    volumeRefresh: 60_000,
  } as const;
  // Closed, so that a call fails before it connects.
  const api = createChannel({ address: '127.0.0.1:0', token: '' });
  api.close();
  let disks: Disks;
  let registry = createCommandRegistry();
  let volumes: PersistentVolume[] = [];

  async function boot() {
    await disks?.close();
    const mayRun = (pod: string) => running.has(pod);
    disks = await openDisks({
      name: 'n1',
      address: '127.0.0.1',
      folder: join(top, 'agent'),
      api,
      log: silentLogger,
      settings,
      report() {},
      mayRun,
      restartContainers() {},
    });
    registry = createCommandRegistry();
    addDiskHandlers(registry, disks);
    disks.follow({ volumes, volumeSnapshots: [] });
  }

  function hear(spec: object | undefined, status: object = { provisioned: true }) {
    const volume = create(PersistentVolumeSchema, {
      metadata: { name: 'pv', uid, resourceVersion: randomUUID() },
      spec: { allocation: here, dataGeneration: 1, claimRef: { namespace: 'default', name: 'data' }, ...spec },
      status: { phase: 'Bound', ...status },
    });
    volumes = spec ? [volume] : [];
    disks.follow({ volumes, volumeSnapshots: [] });
  }

  async function startPod() {
    const pod = newMetadata({ namespace: 'default', name: 'db' });
    const { path } = await disks.acquire(pod, claim);
    running.add(pod.uid);
    return { path, uid: pod.uid };
  }

  async function step({ handler, report }, changes: object = {}) {
    const order = { volume: uid, move: 'move-1', generation: 1, ...changes };
    const data = { order: JSON.stringify(handler === copy.handler ? { order, final: true } : order) };
    const call = { node: 'n1', data, input: new Uint8Array(), dryRun: false, log() {}, progress() {} };
    const output = await registry.handlers.get(handler)?.install?.({ ...call, signal: new AbortController().signal });
    const { outcome } = fromBinary(StepAnswerSchema, output as Uint8Array);
    if (outcome.case === 'failure') throw new BerthError(codeOfFailure(outcome.value), outcome.value.message);
    return fromBinary(report, outcome.value);
  }

  await boot();
  onTestFinished(async () => {
    await disks.close();
    fs.rmSync(top, { recursive: true });
  });
  hear({}, {});
  const pod = await startPod();
  const note = join(pod.path, 'note');
  fs.writeFileSync(note, 'kept');
  const reconciled = async () => {
    await new Promise(setImmediate);
    await new Promise(setImmediate);
    await disks.context.copies.withLock(uid, async () => {});
  };
  const records = () => disks.context.copies.records;
  const inventory = () => disks.inventory();
  return {
    top,
    disk,
    pod,
    note,
    running,
    boot,
    hear,
    startPod,
    step,
    reconciled,
    records,
    inventory,
    copies: () => disks.context.copies,
  };
}

test('a seal outlasts a restart, and a late one cannot follow its own cancellation', async () => {
  const node = await nodeWithData();
  expect(await node.step(seal)).toMatchObject({ users: [node.pod.uid] });
  node.running.clear();
  await node.boot();
  await expect(node.startPod()).rejects.toThrow('being moved');
  await node.step(unseal, { move: 'another' });
  await expect(node.startPod()).rejects.toThrow('being moved');

  await node.step(unseal);
  await expect(node.step(seal)).rejects.toThrow('that move is over');
  expect((await node.startPod()).path).toBe(node.pod.path);
});

test('a source is wiped only once both the order and the snapshot say that the switch was made', async () => {
  const node = await nodeWithData();
  node.running.clear();
  node.hear({ copies: copies('Incoming', there) });
  await node.step(seal);
  await expect(node.step(discard, { generation: 2 })).rejects.toMatchObject(NOT_YET);
  node.hear({ allocation: there, copies: copies('Superseded', here), dataGeneration: 2 });
  await expect(node.step(discard)).rejects.toMatchObject(NOT_YET);
  await expect(node.step(unseal)).rejects.toMatchObject(NOT_YET);
  await node.step(discard, { generation: 2, move: 'another' });
  expect(fs.existsSync(node.note)).toBe(true);

  await expect.poll(() => node.step(discard, { generation: 2 })).toMatchObject({ done: true });
  expect(fs.existsSync(node.note)).toBe(false);
});

test('a wipe that fails after its step has answered is reported by the next step', async () => {
  const node = await nodeWithData();
  node.running.clear();
  await node.step(seal);
  node.hear({ allocation: there, copies: copies('Superseded', here), dataGeneration: 2 });
  const slow = createDeferred<never>();
  vi.spyOn(node.copies(), 'wipe').mockReturnValueOnce(slow.promise);
  expect(await node.step(discard, { generation: 2 })).toMatchObject({ done: false });
  slow.reject(new Error('the disk is busy'));
  await expect(node.step(discard, { generation: 2 })).rejects.toThrow('the disk is busy');
  await expect.poll(() => node.step(discard, { generation: 2 })).toMatchObject({ done: true });
});

test('a store that has gone back in time can neither overwrite newer data nor mount a stale copy', async () => {
  const node = await nodeWithData();
  node.hear({ allocation: there, copies: copies('Incoming', here) });
  await expect(node.step(copy)).rejects.toThrow('will not overwrite');
  node.hear({ dataGeneration: 3 });
  await expect(node.startPod()).rejects.toThrow('of generation 1, not 3');
  node.hear({}, { provisioned: false });
  await node.startPod();
  expect(fs.readFileSync(node.note, 'utf8')).toBe('kept');
});

test("a copy that was verified earlier does not pass again without the source's word that it is still sealed", async () => {
  const node = await nodeWithData();
  node.hear({ allocation: there, copies: copies('Incoming', here) });
  await node.reconciled();
  const filling = { method: 'files', sinceMs: 0 } as const;
  await node.records().save({ ...node.records().all()[0], filling, stage: 'verified', generation: 2, move: 'move-1' });
  await expect(node.step(copy)).rejects.toMatchObject({ code: 'Unavailable' });
  expect(node.records().all()).toMatchObject([{ stage: 'verified' }]);
});

test('data is kept when the snapshot leaves it out, and while a pod has it even if it is to be wiped', async () => {
  const node = await nodeWithData();
  for (const spec of [undefined, {}]) {
    node.hear(spec, { phase: 'Wiping', provisioned: true });
    await node.reconciled();
    expect(fs.existsSync(node.note)).toBe(true);
  }
  node.running.clear();
  await expect.poll(() => fs.existsSync(node.note)).toBe(false);
});

test('an import that was cut short by a kill takes no room once the agent is back', async () => {
  const node = await nodeWithData();
  const draft = join(node.pod.path, '../importing');
  fs.mkdirSync(draft);
  fs.writeFileSync(join(draft, 'half'), 'of it');
  await node.boot();
  await node.startPod();
  expect([fs.existsSync(draft), fs.existsSync(node.note)]).toEqual([false, true]);
});

test('an agent that lost its own folder finds the data again, but an absent disk is not made anew', async () => {
  const node = await nodeWithData();
  node.hear({});
  await node.reconciled();
  fs.rmSync(join(node.top, 'agent'), { recursive: true });
  await node.boot();
  expect((await node.startPod()).path).toBe(node.pod.path);

  fs.renameSync(node.disk, `${node.disk}.unmounted`);
  fs.mkdirSync(node.disk);
  await node.boot();
  await expect(node.startPod()).rejects.toThrow('mount its disk');
  expect(node.inventory().filteredStorageInfo?.directories).toEqual(['default']);
  expect(fs.readdirSync(node.disk)).toEqual([]);
});

test.each([
  ['volumeDevice', '/dev/sdb'],
  ['volumeDevice', '/dev/disk/by-id/../../sdb'],
  ['volumeGroup', '--all'],
  ['volumeDirectory', 'fast=relative'],
  ['volumeMountPoint', 'mnt'],
] as const)('%s refuses %s', (key, text) => {
  expect(() => diskSettings[key].parse(text)).toThrow('expected');
});

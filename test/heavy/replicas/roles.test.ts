import { randomUUID } from 'node:crypto';
import * as fs from 'node:fs';
import { dirname } from 'node:path';
import { expect, test, vi } from 'vitest';
import { DISK_STEPS } from '../../../libs/model/volumes/disk-steps.ts';
import { MIB } from '../../support/loop-disk.ts';
import { holds, PATIENCE, promote, put, startAgents, type TestVolume } from './agents.ts';

test('after a failover the old copy is kept under a new name, and both other nodes follow for little', async () => {
  const agents = await startAgents(['a', 'b', 'c']);
  const volume = agents.add('a', ['b', 'c']);
  agents.publish();
  const oldPod = await agents.use(volume);
  const common = put(oldPod.path, 'common', 12 * MIB);
  for (const node of ['b', 'c']) await agents.caughtUp(node, volume);

  volume.fence = { id: 'fence-1', node: 'b' };
  agents.publish('b');
  expect(agents.reportOf('b', volume)?.fence).toBe('');
  await expect.poll(() => agents.reportOf('b', volume)?.fence).toBe('fence-1');
  const lost = put(oldPod.path, 'lost', MIB);
  await agents.caughtUp('c', volume);

  // The old primary hears of the promotion, of its diverged volume and of its replica in one snapshot.
  promote(volume, 'b');
  const diverged = agents.add('a', [], { divergedFrom: { volume: { uid: volume.uid }, generation: 1 } });
  volume.replicas.a = randomUUID();
  agents.traffic.sentBytes = 0;
  agents.publish();
  const newPod = await agents.use(volume);
  expect(fs.readdirSync(newPod.path)).toEqual(['common']);
  expect(holds(newPod.path, 'common', common)).toBe(true);
  await agents.caughtUp('c', volume);
  expect(agents.reportOf('a', volume)).toMatchObject({
    failed: false,
    problem: expect.stringContaining('diverged copy'),
  });
  expect(holds(oldPod.path, 'lost', lost)).toBe(true);

  // It is killed between renaming the copy and recording that.
  const { records } = agents.disksOf('a').context.copies;
  const saving = vi.spyOn(records, 'save').mockRejectedValue(new Error('killed'));
  oldPod.end();
  await expect.poll(() => saving.mock.calls.length).toBeGreaterThan(0);
  await agents.stop('a');
  await agents.start('a');
  await agents.caughtUp('a', volume);
  expect(holds((await agents.use(diverged)).path, 'lost', lost)).toBe(true);
  expect(agents.traffic.sentBytes).toBeLessThan(6 * MIB);

  await agents.stop('b');
  promote(volume, 'c');
  agents.publish();
  const { path } = await agents.use(volume);
  expect([fs.readdirSync(path), holds(path, 'common', common)]).toEqual([['common'], true]);
});

test('no copy is promoted, overwritten or wiped on the word of a snapshot alone', async () => {
  const agents = await startAgents(['a', 'b']);
  const [unbuilt, stranded] = [agents.add('a', ['b']), agents.add('a', [])];
  const { b: id } = unbuilt.replicas;
  unbuilt.replicas.b = 'another replica';
  agents.publish('a');
  unbuilt.replicas.b = id;
  agents.publish('b');
  await expect.poll(() => agents.reportOf('b', unbuilt)?.problem).toContain('has not heard of this replica');
  promote(unbuilt, 'b');
  agents.publish('b');
  await expect
    .poll(() => agents.stateOf('b', unbuilt))
    .toMatchObject({ state: 'Missing', message: expect.stringContaining('not whole') });

  const pod = await agents.use(stranded);
  const only = put(pod.path, 'only', MIB);
  pod.end();
  Object.assign(stranded, { primary: 'b', generation: 2, replicas: { a: 'new' } });
  agents.publish('a');
  await expect
    .poll(() => agents.reportOf('a', stranded))
    .toMatchObject({ failed: true, problem: expect.stringContaining('not overwrite') });
  [stranded.discarded, stranded.replicas] = [stranded.replicas, {}];
  agents.publish('a');
  await expect.poll(() => agents.reportOf('a', stranded)?.wiped).toBe(true);
  expect(holds(pod.path, 'only', only)).toBe(true);

  // With no record, nothing says whose files these are. They stay, and so does the charge for them.
  await agents.loseRecords('a');
  await agents.start('a');
  await expect
    .poll(() => agents.reportOf('a', stranded))
    .toMatchObject({ wiped: false, problem: expect.stringContaining('may be a former primary copy') });
  expect(holds(pod.path, 'only', only)).toBe(true);
  fs.rmSync(agents.imageOf('a', stranded));
  agents.publish('a');
  await expect.poll(() => agents.reportOf('a', stranded)?.wiped).toBe(true);
});

test('replicas outlive their records, to be followed, wiped or promoted', async () => {
  const agents = await startAgents(['a', 'b']);
  const volumes = [1, 2, 3].map(() => agents.add('a', ['b'], { bytes: 16 * MIB }));
  const [wanted, dropped, promoted] = volumes;
  const filesOf = ({ uid }: TestVolume) =>
    fs.readdirSync(dirname(agents.imageOf('b', wanted))).filter((name) => name.startsWith(uid));
  agents.publish();
  const kept = put((await agents.use(wanted)).path, 'kept', MIB);
  const served = put((await agents.use(promoted)).path, 'served', MIB);
  for (const volume of volumes) await agents.caughtUp('b', volume);

  await agents.loseRecords('b');
  [dropped.discarded, dropped.replicas] = [dropped.replicas, {}];
  promote(promoted, 'b');
  // Its data is long gone, and the replica that has the old name is not a stand-in.
  const diverged = agents.add('b', [], { divergedFrom: { volume: { uid: wanted.uid }, generation: 0 } });
  agents.publish('b');
  await agents.start('b');
  await expect.poll(() => agents.reportOf('b', dropped)?.wiped).toBe(true);
  expect(filesOf(dropped)).toEqual([]);
  await expect.poll(() => agents.stateOf('b', diverged)?.state).toBe('Missing');
  await agents.caughtUp('b', wanted);

  promote(wanted, 'b');
  agents.publish('b');
  expect(holds((await agents.use(wanted)).path, 'kept', kept)).toBe(true);
  expect(holds((await agents.use(promoted)).path, 'served', served)).toBe(true);
  expect([filesOf(wanted), filesOf(promoted)]).toEqual([[`${wanted.uid}.img`], [`${promoted.uid}.img`]]);
});

test('a move to a replica loses nothing, and turns the source into a replica that is sent next to nothing', async () => {
  const agents = await startAgents(['a', 'b']);
  const volume = agents.add('a', ['b'], { intervalMs: 3_600_000 });
  agents.publish();
  const pod = await agents.use(volume);
  const order = (move: string) => ({ volume: volume.uid, move, generation: volume.generation });
  const copy = (node: string, move: string, pass: object) =>
    vi.waitUntil(async () => {
      const report = await agents.step(node, DISK_STEPS.copy, { order: order(move), ...pass });
      return report.done && report;
    }, PATIENCE);
  await expect.poll(() => agents.reportOf('b', volume)?.ageMs).toBeDefined();
  const early = put(pod.path, 'early', 8 * MIB);
  const { sentBytes, tookMs } = await copy('b', 'there', { pass: 1, bytesPerSecond: 16 * MIB });
  expect(sentBytes).toBeGreaterThan(8 * MIB);
  expect(sentBytes / tookMs).toBeLessThan((20 * MIB) / 1000);

  await agents.step('a', DISK_STEPS.seal, order('cancelled'));
  await expect(copy('b', 'cancelled', { final: true })).rejects.toThrow('not sealed');
  await agents.step('a', DISK_STEPS.unseal, order('cancelled'));
  const late = put(pod.path, 'late', MIB);
  pod.end();
  await agents.step('a', DISK_STEPS.seal, order('there'));
  await copy('b', 'there', { final: true });

  promote(volume, 'b');
  Object.assign(volume, { replicas: { a: randomUUID() }, intervalMs: 200 });
  agents.publish('a');
  await expect.poll(() => agents.reportOf('a', volume)).toMatchObject({ generation: 1, ageMs: expect.any(Number) });
  const compare = vi.spyOn(agents.disksOf('b').context.copies.captures, 'dataSpans');
  agents.traffic.sentBytes = 0;
  agents.publish('b');
  const moved = await agents.use(volume);
  expect([holds(moved.path, 'early', early), holds(moved.path, 'late', late)]).toEqual([true, true]);
  await agents.caughtUp('a', volume);
  expect(agents.traffic.sentBytes).toBeLessThan(MIB);
  expect(compare).not.toHaveBeenCalled();

  // And back, to a node that hears of the switch only once its copy has been discarded.
  moved.end();
  await agents.step('b', DISK_STEPS.seal, order('back'));
  await copy('a', 'back', { final: true });
  promote(volume, 'a');
  volume.discarded.b = randomUUID();
  agents.publish();
  expect(holds((await agents.use(volume)).path, 'late', late)).toBe(true);
  await expect.poll(() => agents.reportOf('b', volume)?.wiped).toBe(true);
  expect(fs.existsSync(agents.imageOf('b', volume))).toBe(false);
});

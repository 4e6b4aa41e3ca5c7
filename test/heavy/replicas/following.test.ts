import { randomBytes, randomUUID } from 'node:crypto';
import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { createDeferred } from '../../../libs/basics/async/wait.ts';
import { releaseCopies } from '../../../services/agent/disks/copies/copies.ts';
import { Draft } from '../../../services/agent/disks/replicas/draft.ts';
import { BlockReader } from '../../../services/agent/disks/transfer/blocks/block-reader.ts';
import { createLoopDisk, MIB } from '../../support/loop-disk.ts';
import { type Agents, holds, PATIENCE, promote, put, startAgents, type TestVolume } from './agents.ts';
import { keepWriting } from './pool.ts';

/** Of an idle volume. */
function expectEqualImages({ imageOf }: Agents, volume: TestVolume, node: string): void {
  const primary = fs.readFileSync(`${imageOf(volume.primary, volume)}.scratch`);
  expect(fs.readFileSync(imageOf(node, volume)).equals(primary)).toBe(true);
}

test('a replica is sent only what changed, whichever agent restarts, and follows growth', async () => {
  const agents = await startAgents(['a', 'b', 'c']);
  const { traffic } = agents;
  const volume = agents.add('a', ['b', 'c']);
  agents.publish();
  const pod = await agents.use(volume);
  put(pod.path, 'old', 8 * MIB);
  for (const node of ['b', 'c']) await agents.caughtUp(node, volume);

  // While idle, its age resets with no capture and no switch.
  const capture = vi.spyOn(agents.disksOf('a').context.copies.captures, 'capture');
  await vi.waitFor(async () => {
    const before = [capture.mock.calls.length, agents.reportOf('b', volume)?.capture];
    for (let polls = 0; polls < 3; polls++) await agents.caughtUp('b', volume);
    expect([capture.mock.calls.length, agents.reportOf('b', volume)?.capture]).toEqual(before);
  }, PATIENCE);

  await agents.stop('c');
  for (const name of ['one', 'two', 'three']) {
    put(pod.path, name, MIB / 4);
    await agents.caughtUp('b', volume);
  }
  await agents.stop('a');
  await agents.start('a');
  await agents.caughtUp('b', volume);
  const compared = vi.spyOn(BlockReader.prototype, 'readBatches');
  onTestFinished(() => compared.mockRestore());
  traffic.sentBytes = 0;
  await agents.start('c');
  await agents.caughtUp('c', volume);
  expect(traffic.sentBytes).toBeGreaterThan(0.75 * MIB);
  const readBytes = compared.mock.calls.flatMap(([spans]) => spans).reduce((sum, { length }) => sum + length, 0);
  expect(readBytes).toBeLessThan(3 * MIB);

  pod.end();
  volume.bytes *= 2;
  agents.publish();
  await expect.poll(() => agents.stateOf('a', volume)?.bytes).toBe(BigInt(volume.bytes));
  put(pod.path, 'large', 36 * MIB);
  await agents.caughtUp('b', volume);
  await vi.waitFor(() => expectEqualImages(agents, volume, 'b'), PATIENCE);

  // Turning replication off wipes the replicas, frees their pools, and frees the primary's clone.
  [volume.discarded, volume.replicas] = [volume.replicas, {}];
  agents.publish();
  await expect.poll(() => agents.reportOf('b', volume)).toMatchObject({ id: volume.discarded.b, wiped: true });
  expect(fs.readdirSync(join(agents.folderOf('b'), 'disks/default'))).toEqual([]);
  await expect.poll(() => fs.existsSync(`${agents.imageOf('a', volume)}.scratch`)).toBe(false);
});

test.each(['while it applies changes', 'between the switches of two volumes'])(
  "a group holds one instant after its replica's power is cut %s",
  async (moment) => {
    const agents = await startAgents(['a', 'b']);
    const group = [1, 2].map(() => agents.add('a', ['b'], { group: 'db', bytes: 16 * MIB }));
    agents.publish();
    const pods = [await agents.use(group[0]), await agents.use(group[1])];
    const kept = pods.map(({ path }) => put(path, 'kept', MIB));
    const count = 'for (const fd of fds) fs.writeSync(fd, String(round).padStart(12), 0), fs.fsyncSync(fd)';
    const pause = 'Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2)';
    const stopWriting = await keepWriting(
      pods.map(({ path }) => join(path, 'count')),
      'w',
      `${count}; ${pause}`,
    );
    for (const volume of [...group, ...group]) await agents.caughtUp('b', volume);

    const cut = createDeferred<unknown>();
    let calls = 0;
    function cutAtSecondCall(): void {
      if (++calls !== 2) return;
      agents.cutPower('b');
      cut.resolve(agents.stop('b'));
    }
    if (moment.includes('applies')) agents.traffic.onBlocks = cutAtSecondCall;
    else {
      const { clones } = agents.disksOf('b').context.copies.directories;
      const { switchTo } = clones;
      let earlier: Promise<unknown> = Promise.resolve();
      await agents.caughtUp('b', group[0]);
      clones.switchTo = (...args) => {
        earlier = earlier.then(cutAtSecondCall).then(() => switchTo(...args));
        return earlier as Promise<void>;
      };
    }
    await cut.promise;
    await stopWriting();
    await agents.stop('a');
    await agents.reboot('b');
    await expect.poll(() => agents.reportOf('b', group[1])?.ageMs).toBeGreaterThan(0);
    await expect.poll(() => agents.reportOf('b', group[0])?.capture).toBe(agents.reportOf('b', group[1])?.capture);

    for (const volume of group) promote(volume, 'b');
    agents.publish();
    const paths = [(await agents.use(group[0])).path, (await agents.use(group[1])).path];
    const [first, second] = paths.map((path) => Number(fs.readFileSync(join(path, 'count'), 'utf8')));
    expect(second).toBeGreaterThan(0);
    expect(first - second).toBeOneOf([0, 1]);
    expect(paths.map((path, index) => holds(path, 'kept', kept[index]))).toEqual([true, true]);
  },
);

test('a build that is capped, cut short and overtaken holds up no other replica, and ends equal', async () => {
  const agents = await startAgents(['a', 'b', 'c'], (node) => (node === 'c' ? { rebuildBandwidth: 4 * MIB } : {}));
  const volume = agents.add('a', ['b']);
  agents.publish();
  const pod = await agents.use(volume);
  put(pod.path, 'old', 12 * MIB);
  await agents.caughtUp('b', volume);
  const scribble = `fs.writeSync(fds[0], String(round), (round * 7919 % 64) * 8192); fs.fsyncSync(fds[0]);
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 50)`;
  const stopWriting = await keepWriting([join(pod.path, 'old')], 'r+', scribble);
  const taking = vi.spyOn(Draft.prototype, 'take');
  onTestFinished(() => taking.mockRestore());
  volume.replicas.c = randomUUID();
  agents.publish();
  const pendingBytes = () => agents.reportOf('c', volume)?.pendingBytes || Infinity;
  await expect.poll(pendingBytes).toBeLessThan(Infinity);
  await agents.caughtUp('b', volume);
  // It takes changes before its backlog has gone, while the log still has them exactly.
  const isBuilding = (draft: Draft): boolean => draft.backlog.length > 0;
  await expect.poll(() => taking.mock.contexts.filter(isBuilding).length, PATIENCE).toBeGreaterThan(1);
  await expect.poll(pendingBytes).toBeLessThan(5 * MIB);
  expect(agents.reportOf('c', volume)?.ageMs).toBeUndefined();

  await agents.stop('c');
  await stopWriting();
  await agents.caughtUp('b', volume);
  agents.traffic.sentBytes = 0;
  await agents.start('c');
  await agents.caughtUp('c', volume);
  expect(agents.traffic.sentBytes).toBeLessThan(10 * MIB);
  await vi.waitFor(() => expectEqualImages(agents, volume, 'c'), PATIENCE);
});

test("a replica's disk that is full, and then fails, is reported and leaves the pod alone", async () => {
  const folder = fs.mkdtempSync(join(tmpdir(), 'berth-disk-'));
  const disk = createLoopDisk(join(folder, 'berth-b'));
  onTestFinished(() => disk.close().then(() => fs.rmSync(folder, { recursive: true })));
  const volumeDirectory = [{ name: 'default', path: folder }];
  const agents = await startAgents(['a', 'b'], (node) => (node === 'b' ? { volumeDirectory } : {}));
  disk.fill(20 * MIB);
  const volume = agents.add('a', ['b']);
  agents.publish();
  const pod = await agents.use(volume);
  await expect
    .poll(() => agents.reportOf('b', volume))
    .toMatchObject({ failed: true, problem: expect.stringContaining('no room') });
  const first = put(pod.path, 'first', MIB);
  disk.free();
  await agents.caughtUp('b', volume);

  disk.fail();
  const sinceMs = performance.now();
  const second = put(pod.path, 'second', 2 * MIB);
  await expect.poll(() => agents.reportOf('b', volume)?.failed).toBe(true);
  const elapsedMs = performance.now() - sinceMs;
  expect(agents.reportOf('b', volume)?.ageMs ?? Infinity).toBeGreaterThan(elapsedMs);
  await agents.use(volume);
  await agents.stop('b');
  disk.mend();
  await releaseCopies(agents.folderOf('b'));
  await disk.remount();
  await agents.start('b');
  await agents.caughtUp('b', volume);
  promote(volume, 'b');
  agents.publish('b');
  const { path } = await agents.use(volume);
  expect([holds(path, 'first', first), holds(path, 'second', second)]).toEqual([true, true]);
});

test('a scrub repairs a damaged block, but not from a primary that cannot be read', async () => {
  const agents = await startAgents(['a', 'b'], () => ({ scrubInterval: 300, rebuildBandwidth: 0 }));
  const volume = agents.add('a', ['b'], { bytes: 4 * MIB, block: true });
  agents.publish();
  const content = randomBytes(4 * MIB);
  fs.writeFileSync((await agents.use(volume)).path, content, { flag: 'r+' });
  await agents.caughtUp('b', volume);
  await expect.poll(() => agents.reportOf('b', volume)?.scrubbedAtMs).toBeGreaterThan(0);
  expect(agents.reportOf('b', volume)?.repairedBytes).toBe(0);

  const { open } = BlockReader;
  const opening = vi.spyOn(BlockReader, 'open').mockImplementation(async (path, guard) => {
    if (guard) throw Object.assign(new Error('EIO: i/o error, read'), { code: 'EIO', syscall: 'read' });
    return open(path);
  });
  onTestFinished(() => opening.mockRestore());
  await expect.poll(() => opening.mock.calls.filter(([, guard]) => guard).length).toBeGreaterThan(1);
  expect(fs.readFileSync(agents.imageOf('b', volume)).equals(content)).toBe(true);

  fs.writeFileSync(agents.imageOf('b', volume), 'rot', { flag: 'r+' });
  opening.mockRestore();
  await expect.poll(() => agents.reportOf('b', volume)?.repairedBytes).toBe(64 * 1024);
  expect(fs.readFileSync(agents.imageOf('b', volume)).equals(content)).toBe(true);
});

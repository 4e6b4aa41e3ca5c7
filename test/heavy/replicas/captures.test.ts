import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import type { Capture } from '../../../services/agent/disks/capture/captures.ts';
import { defragment } from '../../../services/agent/disks/capture/defragment.ts';
import { extentsOf } from '../../../services/agent/disks/transfer/blocks/extents.ts';
import { bytesIn, endOf } from '../../../services/agent/disks/transfer/blocks/spans.ts';
import { MIB, run } from '../../support/loop-disk.ts';
import { keepWriting, newPlace, usePool } from './pool.ts';

const BLOCK = 4096;
const seed = Number(process.env.TEST_SEED ?? 1);
const pool = usePool();
type Volume = Awaited<ReturnType<typeof pool.newVolume>>;

const capture = async (volume: Volume) => (await pool.copies.captures.capture([volume]))[0];
const areEqual = (a: string, b: string) => fs.readFileSync(a).equals(fs.readFileSync(b));

function writeAt(file: string, offset: number, bytes: Buffer): void {
  const fd = fs.openSync(file, 'r+');
  fs.writeSync(fd, bytes, 0, bytes.length, offset);
  fs.closeSync(fd);
}

/** What a replica that holds `old` has after taking a capture's changes. It must be the clone. */
function follow(old: Buffer, { clone, bytes, changed }: Capture): Buffer {
  const [next, now] = [Buffer.concat([old], bytes), fs.readFileSync(clone)];
  for (const span of changed ?? expect.fail('the changes are unknown'))
    now.copy(next, span.offset, span.offset, endOf(span));
  expect(next.equals(now), 'the changes lead from the old clone to the new').toBe(true);
  return next;
}

test(`the changed spans lead from each clone to the next, whatever is done to the image (seed ${seed})`, async () => {
  let volume = await pool.newVolume({ block: true, bytes: 4 * MIB });
  const kind = fc.constantFrom('write', 'write', 'write', 'fpunch', 'fzero', 'falloc', 'defragment', 'grow', 'restart');
  const action = fc.record({ kind, at: fc.nat(900), blocks: fc.integer({ min: 1, max: 100 }) });
  const rounds = fc.sample(fc.array(action, { minLength: 1, maxLength: 5 }), { seed, numRuns: 16 });
  const scribble = `fs.writeSync(fds[0], Buffer.alloc(4096, round % 251), 0, 4096, ((round * 7919) % 1024) * 4096);
    fs.fdatasyncSync(fds[0])`;
  let [replica, stamp]: [Buffer, string?] = [Buffer.alloc(0)];
  let stopWriter: (() => Promise<void>) | undefined;
  for (const [round, actions] of rounds.entries()) {
    if (round === rounds.length / 2) stopWriter = await keepWriting([volume.path], 'r+', scribble);
    for (const { kind, at, blocks } of actions) {
      const [offset, length] = [at * BLOCK, blocks * BLOCK];
      if (kind === 'write') writeAt(volume.path, offset, Buffer.alloc(length, round + 1));
      else if (kind === 'restart') await pool.restart();
      else if (kind === 'grow') {
        volume = { ...volume, bytes: volume.bytes + length };
        await pool.copies.directories.grow?.(volume, { idle: false });
        writeAt(volume.path, volume.bytes - BLOCK, Buffer.alloc(BLOCK, round + 1));
      } else if (kind === 'defragment') {
        pool.copies.captures.forget(volume.id);
        await defragment(await pool.copies.directories.clones.open(volume), [{ offset: (at % 4) * MIB, length: MIB }]);
      } else run('xfs_io', '-c', `${kind} ${offset} ${length}`, volume.image);
    }
    const captured = await capture(volume);
    replica = follow(replica, captured);
    if (stamp) expect(captured.since).toBe(stamp);
    expect(captured.stamp).not.toBe(captured.since);
    stamp = captured.stamp;
    if (!stopWriter) expect(areEqual(captured.clone, volume.image)).toBe(true);
  }
  await stopWriter?.();
  const last = await capture(volume);
  expect(follow(replica, last).equals(fs.readFileSync(volume.image))).toBe(true);
  follow(Buffer.alloc(0), { ...last, changed: await pool.copies.captures.dataSpans(volume) });
});

test('defragmenting joins extents, leaves a window that has been written to, and has nothing sent again', async () => {
  const volume = await pool.newVolume({ block: true, bytes: 2 * MIB });
  writeAt(volume.path, 0, Buffer.alloc(2 * MIB, 1));
  await capture(volume);
  const fd = fs.openSync(volume.path, 'r+');
  for (let block = 0; block < 512; block += 2) fs.writeSync(fd, Buffer.alloc(BLOCK, 2), 0, BLOCK, block * BLOCK);
  fs.closeSync(fd);
  const { clone, changed = [] } = await capture(volume);
  // With a larger hint, the blocks that are set aside for later overwrites can overfill the pool.
  expect(run('xfs_io', '-c', 'cowextsize', volume.image)).toMatch(/^\[4096\]/);
  expect([bytesIn(changed), (await extentsOf(clone)).count]).toEqual([MIB, 512]);
  const before = fs.readFileSync(clone);

  writeAt(volume.path, MIB, Buffer.alloc(BLOCK, 3));
  const windows = [0, MIB].map((offset) => ({ offset, length: MIB }));
  await defragment(await pool.copies.directories.clones.open(volume), windows);
  pool.copies.captures.forget(volume.id);
  expect((await extentsOf(volume.image)).count).toBe(1 + 256);
  const after = await capture(volume);
  expect(after.changed).toEqual([{ offset: MIB, length: BLOCK }]);
  expect(follow(before, after)[MIB]).toBe(3);
  expect(fs.readdirSync(dirname(clone)).filter((name) => name.includes(volume.id))).toHaveLength(2);
});

test('after a capture that failed, the changes are unknown once', async () => {
  const volume = await pool.newVolume({ block: true, bytes: MIB });
  const { clone } = await capture(volume);
  run('chattr', '+i', clone);
  await expect(capture(volume)).rejects.toThrow('failed');
  run('chattr', '-i', clone);
  expect(await pool.copies.captures.isUnchanged(volume)).toBe(false);
  await pool.restart();
  await expect(pool.copies.captures.dataSpans(volume)).rejects.toThrow('cut short');
  expect((await capture(volume)).changed).toBeUndefined();
  expect((await capture(volume)).changed).toEqual([]);
});

test('writes that nobody synced are noticed and captured, and idle volumes then cost no I/O', async () => {
  const [ext4, xfs, raw] = [
    await pool.newVolume(),
    await pool.newVolume({ fsType: 'xfs', bytes: 300 * MIB }),
    await pool.newVolume({ block: true, bytes: MIB }),
  ];
  const { captures } = pool.copies;
  const all = [ext4, xfs, raw];
  const unchanged = () => Promise.all(all.map((each) => captures.isUnchanged(each)));
  /** One capture takes the writes, and the next sees that there were no more. */
  async function settle(): Promise<Capture[]> {
    const first = await captures.capture(all);
    await captures.capture(all);
    expect(await unchanged()).toEqual([true, true, true]);
    return first;
  }
  const holds = ({ clone, changed = [] }: Capture, text: string) =>
    changed.some(({ offset, length }) => {
      const [bytes, fd] = [Buffer.alloc(length), fs.openSync(clone, 'r')];
      fs.readSync(fd, bytes, 0, length, offset);
      fs.closeSync(fd);
      return bytes.includes(text);
    });
  expect(await unchanged()).toEqual([false, false, false]);
  await settle();

  // They stay open, since closing a device would flush it.
  const fds = all.map(({ block, path }) => fs.openSync(block ? path : join(path, 'file'), block ? 'r+' : 'w'));
  for (const text of ['a first text', 'an overwrite']) {
    for (const fd of fds) fs.writeSync(fd, text, 0);
    // An older kernel shows an overwrite only at the journal's next commit.
    await expect.poll(unchanged, { timeout: 8_000 }).toEqual([false, false, false]);
    expect((await settle()).map((each) => holds(each, text))).toEqual([true, true, true]);
  }
  for (const fd of fds) fs.closeSync(fd);

  const loop = basename(run('findmnt', '--noheadings', '--output', 'SOURCE', dirname(ext4.path)));
  const sectors = () => fs.readFileSync(`/sys/block/${loop}/stat`, 'utf8').trim().split(/\s+/)[6];
  const before = sectors();
  expect([await captures.isUnchanged(ext4), sectors()]).toEqual([true, before]);
  expect(await captures.isUnchanged({ ...ext4, mountOptions: ['lazytime'] })).toBe(false);
});

test('two block volumes are captured while one is idle, and refused while both change', async () => {
  const volumes = [
    await pool.newVolume({ block: true, bytes: MIB }),
    await pool.newVolume({ block: true, bytes: MIB }),
  ];
  const step = 'fs.writeSync(fds[0], String(round), 0)';
  await keepWriting([volumes[0].path], 'r+', step);
  expect(await pool.copies.captures.capture(volumes)).toHaveLength(2);
  await keepWriting([volumes[1].path], 'r+', step);
  await expect(pool.copies.captures.capture(volumes)).rejects.toThrow('two or more block volumes keep changing');
});

test('an agent that is killed while a file system is frozen does not leave it so', async () => {
  const volume = await pool.newVolume();
  const { clone } = await capture(volume);
  // Opening a FIFO holds the reflink up until the test lets it go on, and fail.
  const fifo = join(dirname(clone), 'fifo.new');
  run('mkfifo', fifo);
  const script = `import(process.argv[1]).then(({ reflinkOver }) => reflinkOver(...JSON.parse(process.argv[2])))`;
  const call = JSON.stringify([[{ image: fifo, to: clone }], [dirname(volume.path)]]);
  const module = resolve('dist/services/agent/disks/drivers/reflinks.js');
  const agent = spawn(process.execPath, ['-e', script, module, call], { detached: true, stdio: 'ignore' });
  const isFrozen = () => !spawnSync('dumpe2fs', ['-h', volume.image]).stdout.includes('needs_recovery');
  try {
    await expect.poll(isFrozen, { timeout: 10_000 }).toBe(true);
    process.kill(-Number(agent.pid), 'SIGKILL');
    await once(agent, 'exit');
    expect(isFrozen()).toBe(true);
  } finally {
    fs.closeSync(await new Promise<number>((opened) => fs.open(fifo, 'w', (_, fd) => opened(fd))));
    fs.rmSync(fifo);
  }
  await expect.poll(isFrozen, { timeout: 10_000 }).toBe(false);
});

test("a replica's two files change places, wherever a crash cut that short, and its data can be renamed", async () => {
  const { directories } = pool.copies;
  const { clones } = directories;
  let place = newPlace({ block: true, bytes: MIB });
  const { image, clone } = await clones.createEmpty(place);
  const crashes = [() => fs.linkSync(image, `${image}.swapping`), () => fs.renameSync(clone, image)];
  for (const stepsDone of [0, 1, 2]) {
    const span = { offset: stepsDone * BLOCK, length: BLOCK };
    writeAt(clone, span.offset, Buffer.alloc(BLOCK, stepsDone + 1));
    const inodes = await clones.inodesOf(place);
    for (const step of crashes.slice(0, stepsDone)) step();
    for (const _ of ['once', 'again']) await clones.switchTo(place, inodes.clone);
    expect(await clones.inodesOf(place)).toEqual({ image: inodes.clone, clone: inodes.image });
    expect([image, clone].map((file) => fs.readFileSync(file)[span.offset])).toEqual([stepsDone + 1, 0]);
    await clones.resetClone(place, [span]);
    expect(areEqual(image, clone)).toBe(true);
  }
  await expect(clones.switchTo(place, '1')).rejects.toMatchObject({ code: 'DataLoss' });

  place = { ...place, bytes: 2 * MIB };
  await clones.grow(place);
  writeAt(clone, MIB, Buffer.from('half of a pass'));
  await clones.resetClone(place);
  const data = fs.readFileSync(image);
  expect([data.length, areEqual(image, clone)]).toEqual([2 * MIB, true]);

  const other = await pool.newVolume({ block: true, bytes: MIB });
  await expect(directories.rename(place, other.id)).rejects.toThrow('already here');
  const renamed = newPlace({ block: true });
  for (const _ of ['once', 'again']) await directories.rename(place, renamed.id);
  expect(fs.readFileSync(`${await directories.deviceOf(renamed)}`).equals(data)).toBe(true);
  expect(fs.readdirSync(dirname(image)).filter((name) => name.includes(place.id))).toEqual([]);
});

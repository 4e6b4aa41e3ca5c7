import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import * as fs from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test as plainTest } from 'vitest';
import { findOnPath } from '../../../../../test/support/programs.ts';
import { temporaryFolder } from '../../../../../test/support/services.ts';
import { removeFolder } from '../../../system/paths.ts';
import { listFiles } from '../../tools/list-files.ts';
import { copyLocally, copyWhenIdle } from '../local.ts';
import { noProgress } from '../pass.ts';
import { createFileReceiver } from './files.ts';

const test = plainTest.skipIf(!findOnPath('rsync'));
const { signal } = new AbortController();
const under = (top: string, path: string) => Buffer.concat([Buffer.from(`${top}/`), Buffer.from(path, 'latin1')]);

async function folders() {
  const top = await temporaryFolder();
  const [from, to] = [join(top, 'from'), join(top, 'to')];
  for (const folder of [from, to]) fs.mkdirSync(folder);
  const passesOf = (options = {}) => {
    const receiver = createFileReceiver(to, {
      empty: true,
      takesDeviceNodes: false,
      source: { uid: 0, gid: 0 },
      ...options,
    });
    const pass = copyLocally(from, receiver);
    return (more = {}) => pass({ signal, progress: noProgress(), ...more });
  };
  const pull = passesOf();
  /** Until a pass finds every file unchanged, which takes a tick of the clock. */
  const settle = () => expect.poll(async () => (await pull()).totalBytes).toBe(0);
  return { from, to, pull, settle, passesOf };
}

async function describeTree(top: string) {
  const paths: string[] = [];
  await listFiles({ folder: top }, ({ path }) => paths.push(path));
  const firstNames = new Map();
  return paths.sort().map((path) => {
    const at = under(top, path);
    const stats = fs.lstatSync(at, { bigint: true });
    const { mode, uid, gid, ino, mtimeNs } = stats;
    firstNames.set(ino, firstNames.get(ino) ?? path);
    const content = stats.isFile() ? fs.readFileSync(at, 'latin1') : stats.isSymbolicLink() && fs.readlinkSync(at);
    return { path, mode, uid, gid, mtimeNs, content, sameAs: firstNames.get(ino) };
  });
}

function writeKeepingTime(file: string, content: string | Buffer) {
  fs.writeFileSync(file, content);
  fs.utimesSync(file, 1000, 1000);
}

test('owners, modes, times, links, odd names and holes survive a snapshot of a folder', async () => {
  const { from, to } = await folders();
  fs.mkdirSync(join(from, 'locked'));
  fs.writeFileSync(join(from, 'locked/tool'), 'run');
  if (process.getuid?.() === 0) fs.chownSync(join(from, 'locked/tool'), 70, 71);
  fs.chmodSync(join(from, 'locked/tool'), 0o4555);
  fs.linkSync(join(from, 'locked/tool'), join(from, 'alias'));
  fs.chmodSync(join(from, 'locked'), 0o555);
  fs.symlinkSync('/nowhere', join(from, 'dangling'));
  execFileSync('mkfifo', [join(from, 'pipe')]);
  fs.renameSync(join(from, 'pipe'), under(from, '\xff\n..'));
  const sparse = fs.openSync(join(from, 'sparse'), 'w');
  fs.writeSync(sparse, 'middle', 1 << 20);
  fs.ftruncateSync(sparse, 2 << 20);
  fs.closeSync(sparse);

  await copyWhenIdle(from, to, false, signal);
  expect(await describeTree(to)).toEqual(await describeTree(from));
  expect(fs.statSync(join(to, 'sparse')).blocks).toBeLessThanOrEqual(fs.statSync(join(from, 'sparse')).blocks);
  for (const top of [from, to]) fs.chmodSync(join(top, 'locked'), 0o755);
});

test('read-only folders are filled, changed and removed, which takes care without root', async () => {
  const { from, to, pull, settle } = await folders();
  const locked = under(from, 'locked\xff');
  const inLocked = (name: string) => under(from, `locked\xff/${name}`);
  const edit = (change: () => void) => {
    fs.chmodSync(locked, 0o755);
    change();
    fs.chmodSync(locked, 0o555);
  };
  fs.mkdirSync(locked);
  edit(() => {
    fs.mkdirSync(inLocked('inner'), 0o500);
    for (const name of ['kept', 'gone']) fs.writeFileSync(inLocked(name), name, { mode: 0o444 });
  });
  await settle();
  expect(await describeTree(to)).toEqual(await describeTree(from));

  edit(() => fs.rmSync(inLocked('gone')));
  await pull({ sealedBy: 'a move' });
  expect(await describeTree(to)).toEqual(await describeTree(from));
  for (const top of [from, to]) await removeFolder(top);
  expect(fs.existsSync(to)).toBe(false);
});

test('a later pass sends only what changed, even where size and mtime were put back', async () => {
  const { from, to, pull, settle, passesOf } = await folders();
  const content = randomBytes(1 << 20);
  for (const name of ['still', 'changed']) writeKeepingTime(join(from, name), content);
  await settle();

  writeKeepingTime(join(from, 'changed'), content.fill(2, 5, 50));
  const later = await pull();
  expect(later.totalBytes).toBe(content.length);
  expect(later.sentBytes).toBeLessThan(content.length / 20);
  expect(fs.readFileSync(join(to, 'changed')).equals(content)).toBe(true);

  writeKeepingTime(join(from, 'changed'), content.fill(3, 5, 50));
  const afterRestart = await passesOf({ empty: false, writtenSinceMs: 0 })();
  expect(afterRestart.sentBytes).toBeLessThan(content.length / 20);
  expect(fs.readFileSync(join(to, 'changed')).equals(content)).toBe(true);
});

test('folders that change places during a pass, and change back, leave no file with the content of another', async () => {
  const { from, to, pull, settle } = await folders();
  for (const name of ['blue', 'pink']) {
    fs.mkdirSync(join(from, name));
    writeKeepingTime(join(from, name, 'file'), name);
  }
  await settle();
  function swap() {
    fs.renameSync(join(from, 'blue'), join(from, 'aside'));
    fs.renameSync(join(from, 'pink'), join(from, 'blue'));
    fs.renameSync(join(from, 'aside'), join(from, 'pink'));
  }
  swap();
  // What a pass would have copied meanwhile.
  writeKeepingTime(join(to, 'blue/file'), 'pink');
  swap();
  await pull();
  expect(await describeTree(to)).toEqual(await describeTree(from));
});

test('a pass that is cut short leaves what it got to the next', async () => {
  const { from, to, pull } = await folders();
  const content = randomBytes(4 << 20);
  fs.writeFileSync(join(from, 'file'), content);
  const cut = new AbortController();
  const cutShort = pull({ signal: cut.signal, bytesPerSecond: 2 << 20 });
  await expect.poll(() => fs.statSync(join(to, 'file'), { throwIfNoEntry: false })?.size).toBeGreaterThan(1 << 20);
  cut.abort();
  await expect(cutShort).rejects.toMatchObject({ code: 'Unavailable' });
  expect((await pull()).sentBytes).toBeLessThan(3.1 * 2 ** 20);
  expect(fs.readFileSync(join(to, 'file')).equals(content)).toBe(true);
});

test('what cannot arrive fails the pass by name', async () => {
  const { from, pull } = await folders();
  // Root reads everything, and nobody else makes a device node.
  if (process.getuid?.() === 0) execFileSync('mknod', [join(from, 'the odd one'), 'c', '1', '3']);
  else fs.writeFileSync(join(from, 'the odd one'), 'unreadable', { mode: 0 });
  await expect(pull()).rejects.toMatchObject({
    code: 'Unimplemented',
    message: expect.stringContaining('the odd one'),
  });
});

test('after any changes between passes, the copy equals the source', { timeout: 300_000 }, async () => {
  const name = fc.constantFrom('a', 'b', 'c', 'a/x', 'a/y', 'b/x');
  const edits: Record<string, (one: string, other: string, text: string) => unknown> = {
    write: (one, _, text) =>
      fs.lstatSync(one, { throwIfNoEntry: false })?.isSymbolicLink() || writeKeepingTime(one, text),
    mkdir: (one) => fs.mkdirSync(one),
    remove: (one) => fs.rmSync(one, { recursive: true }),
    rename: fs.renameSync,
    link: (one, other) => fs.lstatSync(one).isFile() && fs.linkSync(one, other),
    symlink: (one, _, text) => fs.symlinkSync(`missing${text}`, one),
  };
  const kind = fc.constantFrom('write', 'link', ...Object.keys(edits));
  const edit = fc.tuple(kind, name, name, fc.constantFrom('', '1', '2', '22'));
  const passes = fc.array(fc.array(edit, { minLength: 6, maxLength: 14 }), { minLength: 4, maxLength: 4 });
  const property = fc.asyncProperty(passes, async (rounds) => {
    const { from, to, pull } = await folders();
    for (const round of rounds) {
      for (const [kind, one, other, text] of round) {
        // Many of the edits are impossible in the tree as it stands.
        await (async () => edits[kind](join(from, one), join(from, other), text))().catch(() => {});
      }
      // Old enough for the pass to rely on their ctimes.
      const editedAtMs = Date.now();
      await expect.poll(() => Date.now() - editedAtMs).toBeGreaterThan(25);
      await pull({ sealedBy: 'a move' });
      expect(await describeTree(to)).toEqual(await describeTree(from));
    }
  });
  await fc.assert(property, { seed: 4, numRuns: 10 });
});

import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { create } from '@bufbuild/protobuf';
import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { FileEntrySchema, FileEntry_Type as Type } from '../../../../gen/berth/internal/v1/transfer_pb.ts';
import { removeFolder } from '../../paths.ts';
import { BLOCK_BYTES, pathUnder } from './blocks.ts';
import { noProgress, Receiver } from './receiver.ts';
import { openSource, type Source } from './source.ts';
import { walk } from './walk.ts';

const { signal } = new AbortController();

function folders(under = tmpdir()) {
  const top = fs.mkdtempSync(join(under, 'berth-transfer-'));
  onTestFinished(() => removeFolder(top));
  const [from, to] = [join(top, 'from'), join(top, 'to')];
  for (const folder of [from, to]) fs.mkdirSync(folder);
  const receiver = new Receiver(to, false);
  return { top, from, to, pull: (source = openSource(from, false)) => receiver.pull(source, { signal }) };
}

async function describeTree(top: string) {
  const firstNames = new Map<bigint, string>();
  const found = [];
  for await (const { path, stats } of walk(top)) {
    const { mode, uid, gid, ino, mtimeMs } = stats;
    const at = pathUnder(top, path);
    firstNames.set(ino, firstNames.get(ino) ?? path);
    const content = stats.isFile() ? fs.readFileSync(at, 'latin1') : stats.isSymbolicLink() && fs.readlinkSync(at);
    found.push({ path, mode, uid, gid, mtimeMs, content, sameAs: firstNames.get(ino) });
  }
  return found;
}

test('owners, modes, times, links, odd names and holes survive a copy', async () => {
  const { from, to, pull } = folders();
  fs.mkdirSync(join(from, 'locked'));
  fs.writeFileSync(join(from, 'locked/tool'), 'run');
  if (process.getuid?.() === 0) fs.chownSync(join(from, 'locked/tool'), 70, 71);
  fs.chmodSync(join(from, 'locked/tool'), 0o4555);
  fs.linkSync(join(from, 'locked/tool'), join(from, 'alias'));
  fs.chmodSync(join(from, 'locked'), 0o555);
  fs.symlinkSync('/nowhere', join(from, 'dangling'));
  fs.writeFileSync(process.platform === 'linux' ? pathUnder(from, '/\xff\n..') : join(from, '\n'), 'odd');
  execFileSync('mkfifo', [join(from, 'pipe')]);
  const sparse = fs.openSync(join(from, 'sparse'), 'w');
  fs.writeSync(sparse, 'middle', 3 << 20);
  fs.ftruncateSync(sparse, 8 << 20);
  fs.closeSync(sparse);

  await pull();
  expect(await describeTree(to)).toEqual(await describeTree(from));
  expect((await pull()).changes).toBe(0);
  expect(fs.statSync(join(to, 'sparse')).blocks).toBeLessThanOrEqual(fs.statSync(join(from, 'sparse')).blocks);
});

test('a later pass sends only the blocks that changed, even where size and mtime were put back', async () => {
  const { from, to, pull } = folders();
  const content = Buffer.alloc(4 * BLOCK_BYTES, 1);
  for (const name of ['still', 'changed']) fs.writeFileSync(join(from, name), content);
  fs.utimesSync(join(from, 'changed'), 1000, 1000);
  await pull();
  if (process.platform === 'linux') await expect.poll(async () => (await pull()).totalBytes).toBe(0);

  fs.writeFileSync(join(from, 'changed'), content.fill(2, 5, 6));
  fs.utimesSync(join(from, 'changed'), 1000, 1000);
  expect(await pull()).toMatchObject({ sentBytes: BLOCK_BYTES });
  expect(fs.readFileSync(join(to, 'changed')).equals(content)).toBe(true);
  const afterCrash = await new Receiver(to, false).pull(openSource(from, false), { signal });
  expect(afterCrash).toMatchObject({ sentBytes: 0, checkedBytes: 2 * content.length });
});

test('progress moves with each block, and not only at the end of a file', async () => {
  const { from, to } = folders();
  for (const name of ['a', 'b']) fs.writeFileSync(join(from, name), Buffer.alloc(2 * BLOCK_BYTES, 1));
  const [source, progress, seen] = [openSource(from, false), noProgress(), [] as number[]];
  async function* read(ranges: Parameters<Source['read']>[0]) {
    for await (const piece of source.read(ranges)) {
      yield piece;
      seen.push(progress.checkedBytes / BLOCK_BYTES);
    }
  }
  await new Receiver(to, false).pull({ ...source, read }, { signal, progress });
  expect(seen).toEqual([1, 2, 2, 3, 4, 4]);
});

test('folders that change places during a pass, and change back, leave no file with the content of another', async () => {
  const { from, to, pull } = folders();
  for (const name of ['blue', 'pink']) {
    fs.mkdirSync(join(from, name));
    fs.writeFileSync(join(from, name, 'file'), name);
  }
  function swap() {
    fs.renameSync(join(from, 'blue'), join(from, 'aside'));
    fs.renameSync(join(from, 'pink'), join(from, 'blue'));
    fs.renameSync(join(from, 'aside'), join(from, 'pink'));
  }
  const source = openSource(from, false);
  // Renaming a folder leaves the ctime of its files as it was.
  async function* list() {
    for await (const entry of source.list()) yield entry.type === Type.FILE ? { ...entry, ctimeNs: 1n } : entry;
  }
  async function* read(ranges: Parameters<Source['read']>[0]) {
    swap();
    yield* source.read(ranges);
    swap();
  }
  await pull({ list, read });
  await pull({ ...source, list });
  expect(await describeTree(to)).toEqual(await describeTree(from));
});

test('a block that is damaged on the way fails the pass, and the next pass mends it', async () => {
  const { from, to, pull } = folders();
  fs.writeFileSync(join(from, 'file'), 'content');
  const source = openSource(from, false);
  async function* read(ranges: Parameters<Source['read']>[0]) {
    for await (const piece of source.read(ranges)) yield { ...piece, data: piece.data.map((byte) => byte ^ 1) };
  }
  await expect(pull({ ...source, read })).rejects.toThrow('"/file" fails its checksum');
  await pull();
  expect(await describeTree(to)).toEqual(await describeTree(from));
});

test.each(['/..', '/../out', 'out', '/link/out', '/\u012e\u012e'])('an entry named %s is refused', async (path) => {
  const { top, from, pull } = folders();
  fs.symlinkSync(top, join(from, 'link'));
  const source = openSource(from, false);
  async function* list() {
    yield* source.list();
    yield create(FileEntrySchema, { path, type: Type.FILE });
  }
  await expect(pull({ ...source, list })).rejects.toThrow('out of place');
  expect(fs.readdirSync(top)).toEqual(['from', 'to']);
});

test('a block volume is copied over old data, and refused by a smaller one', async () => {
  const { top } = folders();
  const [from, to, small] = ['a', 'b', 'c'].map((name) => join(top, name));
  fs.writeFileSync(from, Buffer.concat([Buffer.alloc(BLOCK_BYTES), Buffer.from('tail')]));
  fs.writeFileSync(to, Buffer.alloc(BLOCK_BYTES + 4, 9));
  fs.writeFileSync(small, Buffer.alloc(BLOCK_BYTES));
  await new Receiver(to, true).pull(openSource(from, true), { signal });
  expect(fs.readFileSync(to).equals(fs.readFileSync(from))).toBe(true);
  await expect(new Receiver(small, true).pull(openSource(from, true), { signal })).rejects.toThrow('do not fit');
});

test('after any changes between passes, the copy equals the source', async () => {
  const name = fc.constantFrom('a', 'b', 'c', 'a/x', 'a/y', 'b/x');
  const edits: Record<string, (one: string, other: string, text: string) => unknown> = {
    write: (one, _, text) =>
      fs.lstatSync(one, { throwIfNoEntry: false })?.isSymbolicLink() || fs.writeFileSync(one, text),
    mkdir: (one) => fs.mkdirSync(one),
    remove: (one) => fs.rmSync(one, { recursive: true }),
    rename: fs.renameSync,
    link: (one, other) => fs.lstatSync(one).isFile() && fs.linkSync(one, other),
    symlink: (one, _, text) => fs.symlinkSync(`missing${text}`, one),
  };
  const edit = fc.tuple(
    fc.constantFrom('write', 'link', ...Object.keys(edits)),
    name,
    name,
    fc.constantFrom('', '1', '22'),
  );
  const passes = fc.array(fc.array(edit, { minLength: 4, maxLength: 12 }), { minLength: 3, maxLength: 3 });
  const property = fc.asyncProperty(passes, async (rounds) => {
    const { from, to, pull } = folders(fs.existsSync('/dev/shm') ? '/dev/shm' : tmpdir());
    const source = openSource(from, false);
    const versions = new Map<string, bigint>();
    // Stands in for a clock fine enough that every entry which is unchanged can be skipped.
    async function* list() {
      for await (const entry of source.list()) {
        const at = pathUnder(from, entry.path);
        const { ctimeNs, nlink } = fs.lstatSync(at, { bigint: true });
        const state = `${ctimeNs} ${nlink} ${entry.target} ${entry.type === Type.FILE && fs.readFileSync(at)}`;
        versions.set(state, versions.get(state) ?? BigInt(versions.size + 1));
        yield { ...entry, ctimeNs: versions.get(state) ?? 0n };
      }
    }
    for (const round of rounds) {
      for (const [kind, one, other, text] of round) {
        // Many of the edits are impossible in the tree as it stands.
        await (async () => edits[kind](join(from, one), join(from, other), text))().catch(() => {});
      }
      await pull({ ...source, list });
      expect(await describeTree(to)).toEqual(await describeTree(from));
    }
  });
  await fc.assert(property, { seed: 4, numRuns: 30 });
});

import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { pack } from 'tar-stream';
import { expect, onTestFinished, test } from 'vitest';
import { inspectArchive } from './inspect-archive.ts';

const MIB = 1024 * 1024;
const file = (name: string, content = 'x') => ({ name, content });
const link = (name: string, linkname: string, type = 'symlink') => ({ name, linkname, type });

function tarOf(...entries): Promise<Buffer> {
  const tar = pack();
  for (const { content, ...header } of entries) tar.entry(header, content);
  tar.finalize();
  return buffer(tar);
}

async function inspect(bytes: Buffer) {
  const folder = await mkdtemp(join(tmpdir(), 'berth-archive-'));
  onTestFinished(() => rm(folder, { recursive: true }));
  await writeFile(join(folder, 'a'), bytes);
  return inspectArchive(join(folder, 'a'), MIB);
}

test('links that stay inside are accepted, and only a Dockerfile at the root counts', async () => {
  const inside = [file('lib/a..b'), link('bin/a', '../lib/a..b'), link('b', 'lib/a..b', 'link'), file('x/Dockerfile')];
  expect(await inspect(gzipSync(await tarOf(...inside)))).toMatchObject({ dockerfile: false });
  expect(await inspect(gzipSync(await tarOf(file('./Dockerfile'))))).toMatchObject({ dockerfile: true });
});

test.each([
  [[file('../x')], 'leads out of the app'],
  [[file('/x')], 'leads out of the app'],
  [[link('a', '../x', 'link')], 'leads out of the app'],
  [[link('a', '/x')], 'is a link that leads out'],
  [[link('d/a', '../../x')], 'is a link that leads out'],
  [[link('d/up', '..'), link('a', 'd/up/..')], 'is a link that leads out'],
  [[link('a', 'b'), link('b', 'a')], 'is a link that leads out'],
  [[link('A', 'd'), file('a/x')], 'goes through a link'],
  [[link('a', 'd'), file('./a')], 'is written over a link'],
  [[{ name: 'p', type: 'fifo' }], 'is a fifo'],
  [[file('big', '0'.repeat(2 * MIB))], 'the unpacked code is larger than the limit of 1'],
])('an archive that could escape or fill a disk is refused (%#)', async (entries, message) => {
  await expect(inspect(gzipSync(await tarOf(...entries)))).rejects.toThrow(message);
});

test('an archive that is cut short, or is none, is refused', async () => {
  const tar = await tarOf(file('a', 'x'.repeat(5_000)));
  const whole = gzipSync(tar);
  for (const bytes of [whole.subarray(0, 60), gzipSync(tar.subarray(0, 1_000)), tar, Buffer.alloc(0)]) {
    await expect(inspect(bytes)).rejects.toThrow('not a whole gzipped tar');
  }
});

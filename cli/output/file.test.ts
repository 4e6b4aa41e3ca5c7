import { execFileSync } from 'node:child_process';
import { lstat, readdir, readFile, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { failNextFlush } from '../../test/support/failing-disk.ts';
import { temporaryFolder } from '../../test/support/services.ts';
import { writeOutput } from './file.ts';

test('output that cannot be flushed is reported, and leaves the older file as it was', async () => {
  const folder = await temporaryFolder();
  await writeFile(join(folder, 'dump'), 'old');
  await failNextFlush('file');
  await expect(writeOutput(join(folder, 'dump'), 'new')).rejects.toThrow(/cannot write .*dump: .*no space/);
  expect([await readdir(folder), await readFile(join(folder, 'dump'), 'utf8')]).toEqual([['dump'], 'old']);
});

test('output goes through a link or a pipe, and replaces neither', async () => {
  const folder = await temporaryFolder();
  const [link, pipe] = [join(folder, 'link'), join(folder, 'pipe')];
  await symlink('dump', link);
  execFileSync('mkfifo', [pipe]);
  const [piped] = await Promise.all([readFile(pipe, 'utf8'), writeOutput(pipe, 'a'), writeOutput(link, 'b')]);
  expect([piped, await readFile(join(folder, 'dump'), 'utf8')]).toEqual(['a', 'b']);
  expect([(await lstat(link)).isSymbolicLink(), (await lstat(pipe)).isFIFO()]).toEqual([true, true]);
});

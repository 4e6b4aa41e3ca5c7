import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { expect, test } from 'vitest';
import { temporaryFolder } from '../../../../test/support/services.ts';
import { importFolder } from './archive.ts';

const { signal } = new AbortController();
const tarOf = (folder: string, name: string): Buffer => execFileSync('tar', ['-c', '-f', '-', '-C', folder, name]);

async function emptyVolume() {
  const top = await temporaryFolder();
  const data = join(top, 'data');
  fs.mkdirSync(data);
  return {
    top,
    data,
    unpack: (...archives: Buffer[]) => importFolder(data, Readable.from(archives), { signal, isOwnFileSystem: false }),
  };
}

test('an archive with a device node is refused, and leaves the volume empty', async () => {
  const { top, unpack } = await emptyVolume();
  await expect(unpack(tarOf('/dev', 'null'))).rejects.toThrow('null');
  expect(fs.readdirSync(top, { recursive: true })).toEqual(['data']);
});

test('an archive writes nothing through a link of its own', async () => {
  const { data, unpack } = await emptyVolume();
  const [outside, linked, filled] = [await temporaryFolder(), await temporaryFolder(), await temporaryFolder()];
  fs.symlinkSync(outside, join(linked, 'out'));
  fs.mkdirSync(join(filled, 'out'));
  fs.writeFileSync(join(filled, 'out/file'), '');
  await expect(unpack(tarOf(linked, 'out'), tarOf(filled, 'out/file'))).rejects.toThrow('out/file');
  expect([...fs.readdirSync(outside), ...fs.readdirSync(data)]).toEqual([]);
});

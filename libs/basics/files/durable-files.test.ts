import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { failNextFlush } from '../../../test/support/failing-disk.ts';
import { temporaryFolder } from '../../../test/support/services.ts';
import { readOrCreateSecret, writePrivateFile } from './private-files.ts';

describe.each(['file', 'folder'] as const)('when the flush of a %s fails', (of) => {
  test.each([
    ['a new file', (path: string) => writePrivateFile(path, 'new')],
    ['a new key', (path: string) => readOrCreateSecret(path, () => 'new')],
  ])('%s is not left for a retry to find', async (_, write) => {
    const folder = await temporaryFolder();
    await failNextFlush(of);
    await expect(write(join(folder, 'keys'))).rejects.toThrow('no space');
    expect(await readdir(folder)).toEqual([]);
  });

  test('a file that is replaced holds only what was flushed', async () => {
    const folder = await temporaryFolder();
    await writePrivateFile(join(folder, 'state'), 'old');
    await failNextFlush(of);
    await expect(writePrivateFile(join(folder, 'state'), 'new')).rejects.toThrow('no space');
    expect(await readFile(join(folder, 'state'), 'utf8')).toBe(of === 'file' ? 'old' : 'new');
    expect(await readdir(folder)).toEqual(['state']);
  });
});

test('of those who race to make a key, all get the same', async () => {
  const path = join(await temporaryFolder(), 'new', 'home', 'keys');
  const keys = await Promise.all(['a', 'b', 'c'].map((key) => readOrCreateSecret(path, () => key)));
  expect(new Set(keys).size).toBe(1);
});

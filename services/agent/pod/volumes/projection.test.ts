import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { failNextFlush } from '../../../../test/support/failing-disk.ts';
import { temporaryFolder } from '../../../../test/support/services.ts';
import { project } from './projection.ts';

test.each(['file', 'folder'] as const)(
  'a version is not switched to while the flush of a %s has failed',
  async (of) => {
    const folder = await temporaryFolder();
    const write = (text: string) =>
      project(folder, [{ path: 'key', content: Buffer.from(text), mode: 0o400 }], undefined);
    await write('old');
    await failNextFlush(of);
    await expect(write('new')).rejects.toThrow('no space');
    expect(await readFile(join(folder, 'key'), 'utf8')).toBe('old');
    await write('new');
    expect(await readFile(join(folder, 'key'), 'utf8')).toBe('new');
  },
);

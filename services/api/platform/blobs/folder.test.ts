import { createHash } from 'node:crypto';
import { mkdir, open } from 'node:fs/promises';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test, vi } from 'vitest';
import { temporaryFolder } from '../../../../test/support/services.ts';
import { withSpooled } from './blob-store.ts';
import { openFolderStore } from './folder.ts';

const KEY = `app/sha256-${createHash('sha256').update('slug').digest('hex')}`;
const bytes = (content: string) => Readable.from([Buffer.from(content)]);

async function failNextFlush(): Promise<void> {
  const file = await open(new URL(import.meta.url));
  const flush = vi.spyOn(Object.getPrototypeOf(file), 'sync');
  flush.mockRejectedValueOnce(Object.assign(new Error('ENOSPC: no space left on device'), { code: 'ENOSPC' }));
  onTestFinished(() => flush.mockRestore());
  await file.close();
}

test('a copy that was not flushed, or is not what its name says, is not kept', async () => {
  const root = await temporaryFolder();
  await mkdir(join(root, 'app'));
  const store = openFolderStore(root);
  await failNextFlush();
  await expect(store.write(KEY, bytes('slug'))).rejects.toThrow("the server's disk cannot take the file: ENOSPC");
  await expect(store.write(KEY, bytes('sl\0\0'))).rejects.toMatchObject({ code: 'DataLoss' });
  expect(await Readable.from(store.list()).toArray()).toEqual([]);
  await store.write(KEY, bytes('slug'));
  expect(await text((await store.get(KEY)) as Readable)).toBe('slug');
});

test('an upload whose flush fails is never read', async () => {
  const work = vi.fn();
  await failNextFlush();
  await expect(withSpooled(await temporaryFolder(), bytes('slug'), work)).rejects.toThrow('ENOSPC');
  expect(work).not.toHaveBeenCalled();
});

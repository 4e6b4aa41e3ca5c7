import { open, readdir, rm, rmdir, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { BerthError, errnoOf } from '../../../../libs/basics/errors/berth-error.ts';
import { makeFolder, replaceFile, syncPath } from '../../../../libs/basics/files/durable-files.ts';
import { type BlobStore, digestIn, writeHashed } from './blob-store.ts';

export function unlessMissing(error: unknown): undefined {
  if (errnoOf(error) !== 'ENOENT' && errnoOf(error) !== 'ENOTDIR') throw error;
}

export interface FolderStore extends BlobStore {
  /** As `put`. Fails as DataLoss, and keeps nothing, unless the content has the digest in its key. */
  write(key: string, chunks: AsyncIterable<Uint8Array>): Promise<void>;
}

export function openFolderStore(root: string): FolderStore {
  const namesIn = async (folder: string): Promise<string[]> => (await readdir(folder).catch(unlessMissing)) ?? [];

  async function write(key: string, chunks: AsyncIterable<Uint8Array>): Promise<void> {
    const path = join(root, key);
    await makeFolder(dirname(path), 0o700);
    // A draft that a crash leaves is swept like any other file that no release names.
    await replaceFile(path, async (draft) => {
      const digest = await writeHashed(draft, chunks);
      if (digest !== (digestIn(key) ?? digest)) throw new BerthError('DataLoss', 'the file does not match its digest');
      // An earlier write may have created the folder and then failed to flush its entry.
      await syncPath(root);
    });
  }

  return {
    write,
    async put(key, file) {
      const content = (await open(file)).createReadStream();
      await write(key, content).finally(() => content.destroy());
    },
    get: async (key) => (await open(join(root, key)).catch(unlessMissing))?.createReadStream(),
    has: async (key) => (await stat(join(root, key)).catch(unlessMissing)) !== undefined,
    async remove(key) {
      await rm(join(root, key), { force: true });
      // rmdir fails while the folder has other files, which is intended.
      await rmdir(dirname(join(root, key))).catch(() => {});
    },
    async *list() {
      for (const folder of await namesIn(root)) {
        for (const name of await namesIn(join(root, folder))) {
          const found = await stat(join(root, folder, name)).catch(unlessMissing);
          if (found) yield { key: `${folder}/${name}`, modifiedMs: found.mtimeMs };
        }
      }
    },
  };
}

import { randomUUID } from 'node:crypto';
import { constants } from 'node:fs';
import { copyFile, mkdir, open, readdir, rename, rm, rmdir, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { errnoOf } from '../../../../libs/errors/berth-error.ts';
import { syncPath } from '../../../../libs/service/sync-path.ts';
import type { BlobStore } from './blob-store.ts';

export function unlessMissing(error: unknown): undefined {
  if (errnoOf(error) !== 'ENOENT' && errnoOf(error) !== 'ENOTDIR') throw error;
}

export function openFolderStore(root: string): BlobStore {
  const namesIn = async (folder: string): Promise<string[]> => (await readdir(folder).catch(unlessMissing)) ?? [];
  return {
    async put(key, file) {
      const path = join(root, key);
      // A draft that a crash leaves is swept like any other file that no release names.
      const draft = `${path}.${randomUUID()}`;
      const made = await mkdir(dirname(path), { recursive: true, mode: 0o700 });
      await copyFile(file, draft, constants.COPYFILE_FICLONE);
      await syncPath(draft);
      await rename(draft, path);
      await Promise.all([dirname(path), ...(made ? [root] : [])].map(syncPath));
    },
    get: async (key) => (await open(join(root, key)).catch(unlessMissing))?.createReadStream(),
    has: async (key) => (await stat(join(root, key)).catch(unlessMissing)) !== undefined,
    async remove(key) {
      await rm(join(root, key), { force: true });
      // It fails, as it should, while the folder has other files.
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

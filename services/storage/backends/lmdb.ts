import { open } from 'lmdb';
import { takeProcessLock } from '../../../libs/service/process-lock.ts';
import type { Backend } from './backend.ts';

/** Every other key has a "/" in it. */
const HEAD_KEY = 'head';

export async function openLmdb(folder: string): Promise<Backend> {
  const lock = await takeProcessLock(folder, 'store', `the store in ${folder} is in use`);
  // With overlapping sync, a commit would resolve before it is flushed.
  const db = open<Uint8Array, string>({ path: folder, noSubdir: false, encoding: 'binary', overlappingSync: false });

  function isHead(expected: Uint8Array | undefined): boolean {
    const head = db.get(HEAD_KEY);
    return head && expected ? Buffer.compare(head, expected) === 0 : head === expected;
  }

  return {
    location: folder,
    maxWrites: 10_000,
    exclusive: true,
    readHead: async () => db.get(HEAD_KEY),
    async *load() {
      for (const { key, value } of db.getRange()) if (key !== HEAD_KEY) yield [key, value];
    },
    // A child transaction, because only that kind is rolled back if the callback throws.
    commit: (expected, head, writes) =>
      db.childTransaction(() => {
        if (!isHead(expected)) return false;
        db.putSync(HEAD_KEY, head);
        for (const [key, value] of writes) {
          if (value === undefined) db.removeSync(key);
          else db.putSync(key, value);
        }
        return true;
      }),
    async close() {
      await db.close();
      await lock.release();
    },
  };
}

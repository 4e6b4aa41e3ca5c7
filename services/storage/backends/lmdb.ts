import { statfs } from 'node:fs/promises';
import { constants } from 'node:os';
import { open } from 'lmdb';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { syncPath } from '../../../libs/basics/files/durable-files.ts';
import { holdingExit } from '../../../libs/basics/process/exit.ts';
import { takeProcessLock } from '../../../libs/basics/process/process-lock.ts';
import { TRANSACTION_MAX_BYTES } from '../../../libs/transport/store/operations.ts';
import type { Backend } from './backend.ts';

/** Every other key has a "/" in it. */
const HEAD_KEY = 'head';

/** lmdb fails a commit with an error that only holds a promise of the real one, which must not go unhandled. */
async function explainFailure(error: Error & { commitError?: Promise<never> }, folder: string): Promise<never> {
  const cause = (await error.commitError?.catch((real: Error & { code?: number }) => real)) ?? error;
  const code = 'code' in cause ? cause.code : undefined;
  const { ENOSPC, EDQUOT, EIO } = constants.errno;
  // A write that is cut short by the end of the disk is reported as EIO.
  const isFull = code === ENOSPC || code === EDQUOT || (code === EIO && (await statfs(folder)).bavail === 0);
  if (!isFull) throw cause;
  throw new BerthError('ResourceExhausted', `the disk that holds ${folder} is full; free some space on it`, { cause });
}

export async function openLmdb(folder: string): Promise<Backend> {
  const lock = await takeProcessLock(folder, 'store', `the store in ${folder} is in use`);
  const db = open<Uint8Array, string>({
    path: folder,
    noSubdir: false,
    encoding: 'binary',
    // With it, a commit would resolve before it is flushed.
    overlappingSync: false,
    // With it, a failed commit would also reject a promise of lmdb's own, and that ends the process.
    eventTurnBatching: false,
  });

  // LMDB flushes its file, but not the folder that names it.
  await syncPath(folder);

  function isHead(expected: Uint8Array | undefined): boolean {
    const head = db.get(HEAD_KEY);
    return head && expected ? Buffer.compare(head, expected) === 0 : head === expected;
  }

  return {
    location: folder,
    maxWrites: 10_000,
    maxBytes: TRANSACTION_MAX_BYTES,
    exclusive: true,
    readHead: async () => db.get(HEAD_KEY),
    async *load() {
      for (const { key, value } of db.getRange()) if (key !== HEAD_KEY) yield [key, value];
    },
    // A child transaction, because only that kind is rolled back if the callback throws. lmdb's write thread waits
    // for the callback, so the process must not exit meanwhile.
    commit: (expected, head, writes) =>
      holdingExit(() =>
        db.childTransaction(() => {
          if (!isHead(expected)) return false;
          db.putSync(HEAD_KEY, head);
          for (const [key, value] of writes) {
            if (value === undefined) db.removeSync(key);
            else db.putSync(key, value);
          }
          return true;
        }),
      ).catch((error) => explainFailure(error, folder)),
    // A full disk refuses some writes and takes others, and no standby is watching.
    isFull: async () => false,
    async close() {
      await db.close();
      await lock.release();
    },
  };
}

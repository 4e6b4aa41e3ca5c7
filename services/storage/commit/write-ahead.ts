import type { Backend, BackendWrites } from '../backends/backend.ts';
import { createBatcher } from '../backends/batcher.ts';
import type { StoredValue } from '../contents/envelopes.ts';

type Stored = readonly [path: string, contents: StoredValue];

/**
 * Commits a transaction that is too large for the back end. Its new keys are written ahead, under the revision that it
 * will have, and count only once the head has reached that. A key that is ahead of the head was never committed, and
 * is removed before another transaction takes that revision.
 */
export interface WriteAhead {
  /** Leaves out the keys that a former leader wrote ahead. Read it to its end before the first `persist`. */
  committedOf(stored: AsyncIterable<Stored>): AsyncIterable<Stored>;
  /** One call at a time. `ahead` holds only keys that do not exist. */
  persist(revision: bigint, writes: BackendWrites, ahead: BackendWrites): Promise<void>;
}

/** `commit` writes the head with that revision. */
export function createWriteAhead(
  backend: Backend,
  startRevision: bigint,
  commit: (revision: bigint, writes: BackendWrites) => Promise<void>,
): WriteAhead {
  let committed = startRevision;
  const uncommitted = new Set<string>();

  async function writeInBatches(writes: BackendWrites): Promise<void> {
    const batcher = createBatcher(backend, (batch) => commit(committed, batch));
    for (const [path, value] of writes) await batcher.add(path, value);
    await batcher.flush();
  }

  return {
    async *committedOf(stored) {
      for await (const entry of stored) {
        const [path, { revision }] = entry;
        if (revision > startRevision) uncommitted.add(path);
        else yield entry;
      }
    },
    async persist(revision, writes, ahead) {
      if (uncommitted.size > 0) await writeInBatches(new Map([...uncommitted].map((path) => [path, undefined])));
      uncommitted.clear();
      for (const path of ahead.keys()) uncommitted.add(path);
      if (ahead.size > 0) await writeInBatches(ahead);
      await commit(revision, writes);
      uncommitted.clear();
      committed = revision;
    },
  };
}

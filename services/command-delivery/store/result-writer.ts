import { createDeferred, type Deferred } from '../../../libs/basics/async/wait.ts';
import { requireFence } from '../../../libs/model/operations/amend.ts';
import { put } from '../../../libs/transport/store/operations.ts';
import type { DeliveryContext } from '../context.ts';
import { type AttemptRecord, encodeRecord, keyOf, type LoadedRecords, RESULTS, stepNodeKey } from './records.ts';
import { untilStored } from './retry.ts';

/** Saves one operation's results, and publishes them to watchers. */
export interface ResultWriter {
  /** What has been saved or published, by `stepNodeKey`. */
  readonly latest: ReadonlyMap<string, AttemptRecord>;
  /**
   * Resolves once the records are stored, which also proves that this replica still led a moment ago. Saves land in
   * order. Rejects only when the term ends.
   */
  save(...records: AttemptRecord[]): Promise<void>;
  /** Publishes a record to watchers without storing it. */
  publish(record: AttemptRecord): void;
}

/** Saves that arrive during one write share the next, so 5,000 results take a handful of calls. */
function createBatchingWriter(
  latest: Map<string, AttemptRecord>,
  write: (records: readonly AttemptRecord[]) => Promise<unknown>,
  onChange: (record: AttemptRecord) => void,
): ResultWriter {
  let waiting: { records: AttemptRecord[]; done: Deferred<void> } | undefined;
  let writing = false;

  function publish(record: AttemptRecord): void {
    latest.set(stepNodeKey(record.result), record);
    onChange(record);
  }

  async function flush(): Promise<void> {
    for (let batch = waiting; batch; batch = waiting) {
      waiting = undefined;
      try {
        await write(batch.records);
        for (const record of batch.records) publish(record);
        batch.done.resolve();
      } catch (error) {
        batch.done.reject(error);
      }
    }
    writing = false;
  }

  return {
    latest,
    publish,
    save(...records) {
      waiting ??= { records: [], done: createDeferred() };
      waiting.records.push(...records);
      if (!writing) setImmediate(flush);
      writing = true;
      return waiting.done.promise;
    },
  };
}

export function createResultWriter(
  { store, term }: Pick<DeliveryContext, 'store' | 'term'>,
  { uid, latest, revisions }: LoadedRecords & { uid: string },
  onChange: (record: AttemptRecord) => void,
): ResultWriter {
  /** Compare-and-set, so that a write that timed out cannot land later, on top of a newer one. */
  function write(records: readonly AttemptRecord[]): Promise<unknown> {
    const values = new Map(records.map((record) => [keyOf(uid, record), encodeRecord(record)]));
    return untilStored(term, async () => {
      const writes = [...values].map(([key, value]) =>
        put({ collection: RESULTS, key, ifRevision: revisions.get(key) ?? 0n }, value),
      );
      const transactions = writes.map((operation) => [operation]);
      const results = await store.commit(transactions, term.fence);
      for (const [index, { key }] of writes.entries()) {
        const revision = results[index]?.revision;
        if (revision && values.delete(key)) revisions.set(key, revision);
      }
      if (values.size === 0) return true;
      // The only other writer is an earlier try of this write, whose answer was lost.
      const keys = [...values.keys()];
      const found = await store.get(keys.map((key) => ({ collection: RESULTS, key })));
      for (const [index, key] of keys.entries()) revisions.set(key, found[index]?.revision ?? 0n);
      return undefined;
    });
  }
  return createBatchingWriter(latest, write, onChange);
}

/** Stores nothing, but still checks the fence, since a save comes before each go-ahead. */
export function createInMemoryWriter({ store, term }: Pick<DeliveryContext, 'store' | 'term'>): ResultWriter {
  const write = async (records: readonly AttemptRecord[]): Promise<unknown> =>
    records.some(({ result }) => result.phase === 'Running') &&
    untilStored(term, () => requireFence(store, term.fence).then(() => true));
  return createBatchingWriter(new Map(), write, () => {});
}

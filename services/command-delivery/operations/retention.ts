import type { Operation } from '../../../gen/berth/v1/operation_pb.ts';
import { chunksOf } from '../../../libs/basics/async/chunks.ts';
import { untilAborted } from '../../../libs/basics/async/wait.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import { removeObject } from '../../../libs/model/resources/object-operations.ts';
import { isFinished, statusOf } from '../../../libs/transport/commands/phases.ts';
import { remove, TRANSACTION_MAX_WRITES } from '../../../libs/transport/store/operations.ts';
import { pagesOf } from '../../../libs/transport/store/pages.ts';
import type { DeliveryContext } from '../context.ts';
import { PAGE_SIZE, RESULTS, TARGETS } from '../store/records.ts';
import { specOf } from './rounds.ts';

const SWEEP_PERIOD_MS = 1_000;
/** Storage holds every result in memory. */
const RESULTS_MAX = 200_000;

/** The targets record goes last, since orphaned results are found through it. */
export async function purgeResults({ store, term }: DeliveryContext, uid: string): Promise<void> {
  for await (const entries of pagesOf(store, { collection: RESULTS, prefix: `${uid}/`, limit: PAGE_SIZE })) {
    const removals = entries.map(({ key }) => remove({ collection: RESULTS, key }));
    await store.commit([...chunksOf(removals, TRANSACTION_MAX_WRITES)], term.fence);
  }
  await store.write([remove({ collection: TARGETS, key: uid })], term.fence);
}

/**
 * The operations past their time to live, and the oldest of the rest when there are too many. An operation without a
 * time to live is never picked: its manifest may be applied again, and it would then run again.
 */
export function operationsToDelete(
  all: Iterable<Operation>,
  { nowMs, kept }: { nowMs: number; kept: number },
): Operation[] {
  const endMsOf = (operation: Operation): number => Date.parse(statusOf(operation).completionTime);
  let results = 0;
  return [...all]
    .filter((operation) => isFinished(operation) && specOf(operation).ttlSecondsAfterFinished !== undefined)
    .sort((left, right) => endMsOf(right) - endMsOf(left))
    .filter((operation, index) => {
      const expired = nowMs >= endMsOf(operation) + (specOf(operation).ttlSecondsAfterFinished ?? 0) * 1000;
      const crowdedOut = index >= kept || results >= RESULTS_MAX;
      for (const { nodes } of statusOf(operation).steps) results += nodes;
      return expired || crowdedOut;
    });
}

/** `onOrphan` is called for each operation that was deleted while there was no leader, and so still has results. */
export function startRetention(delivery: DeliveryContext, onOrphan: (uid: string) => void): void {
  const { term, store, operations, settings } = delivery;
  term.addWorkerLoop('operation retention', SWEEP_PERIOD_MS, async () => {
    const due = operationsToDelete(operations.items.values(), { nowMs: Date.now(), kept: settings.operationsMax });
    const removals = due.map((operation) => [removeObject(operation)]);
    await store.commit(removals, term.fence);
  });
  term.addRunnable('orphaned results', async (signal) => {
    for await (const targetRecords of pagesOf(store, { collection: TARGETS, limit: PAGE_SIZE })) {
      // Only this leader writes targets, and only for operations in its cache, so any other record is an orphan.
      const known = new Set([...operations.items.values()].map((operation) => metaOf(operation).uid));
      for (const { key } of targetRecords) if (!known.has(key)) onOrphan(key);
    }
    await untilAborted(signal);
  });
}

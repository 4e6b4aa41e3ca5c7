import type { Operation, OperationStatus } from '../../../gen/berth/v1/operation_pb.ts';
import { createLimiter } from '../../../libs/basics/async/limiter.ts';
import { storedAt } from '../../../libs/model/operations/amend.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { statusOf } from '../../../libs/transport/commands/phases.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import type { DeliveryContext } from '../context.ts';
import { untilStored } from './retry.ts';

export interface StatusWriter {
  /** As last written or read. */
  current(): Operation;
  /** Writes land in order, each in one transaction with its `alongside`. False if the operation has been deleted. */
  write(change: Partial<OperationStatus>, alongside?: Transaction): Promise<boolean>;
}

/** Preserves concurrent changes, such as labels and a cancellation. `onStored` is called after each write. */
export function createStatusWriter(
  { store, term }: Pick<DeliveryContext, 'store' | 'term'>,
  first: Operation,
  onStored: (stored: Operation) => void,
): StatusWriter {
  const { name, uid } = metaOf(first);
  let current = first;
  const serially = createLimiter(1);

  async function tryToWrite(change: Partial<OperationStatus>, alongside: Transaction): Promise<boolean | undefined> {
    const next = { ...current, status: { ...statusOf(current), ...change } };
    const [result] = await store.commit([[putObject(next), ...alongside]], term.fence);
    if (result?.revision) {
      current = storedAt(next, result.revision);
      onStored(current);
      return true;
    }
    const stored = await store.getObject(kinds.Operation, name);
    if (stored?.metadata?.uid !== uid) return false;
    current = stored;
    // A later round means that this write landed though its answer was lost, and that someone has retried since.
    return statusOf(stored).round > next.status.round ? true : undefined;
  }

  return {
    current: () => current,
    write: (change, alongside = []) => serially(() => untilStored(term, () => tryToWrite(change, alongside))),
  };
}

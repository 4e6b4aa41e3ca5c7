import type { Operation, OperationStatus } from '../../../gen/berth/v1/operation_pb.ts';
import { BerthError, refuse } from '../../basics/errors/berth-error.ts';
import { isFinished, statusOf } from '../../transport/commands/phases.ts';
import type { Fence } from '../../transport/manager/term.ts';
import { checkFence } from '../../transport/store/operations.ts';
import type { Store } from '../../transport/store/store.ts';
import { kinds } from '../resources/kinds.ts';
import { metaOf } from '../resources/metadata.ts';
import { putObject } from '../resources/object-operations.ts';

const ATTEMPTS_MAX = 20;

export function noSuchOperation(name: string): BerthError {
  return new BerthError('NotFound', `there is no Operation ${name}`);
}

export function storedAt(operation: Operation, revision: bigint): Operation {
  return { ...operation, metadata: { ...metaOf(operation), resourceVersion: `${revision}` } };
}

export async function requireOperation(store: Store, name: string): Promise<Operation> {
  const operation = name === '' ? undefined : await store.getObject(kinds.Operation, name);
  if (operation === undefined) throw noSuchOperation(name);
  return operation;
}

/** Throws if the caller no longer holds the lease that its fence names. */
export async function requireFence(store: Store, fence: Fence | undefined): Promise<void> {
  const [result] = fence ? await store.commit([[checkFence(fence)]]) : [];
  if (result?.revision === 0n) refuse(`the ${fence?.lease} lease has moved on`);
}

/** Changes an operation's status on a user's behalf. `change` may throw to refuse. */
export async function amendStatus(
  store: Store,
  { name, fence }: { name: string; fence: Fence | undefined },
  change: (operation: Operation) => Partial<OperationStatus>,
): Promise<Operation> {
  for (let attempt = 0; attempt < ATTEMPTS_MAX; attempt++) {
    const operation = await requireOperation(store, name);
    const amended = { ...operation, status: { ...statusOf(operation), ...change(operation) } };
    const [result] = await store.commit([[putObject(amended)]], fence);
    if (result?.revision) return storedAt(amended, result.revision);
  }
  throw new BerthError('Aborted', `Operation ${name} keeps changing`);
}

/** Only stores the request, so any replica can take it. The current or next leader acts on it. */
export function requestCancel(
  store: Store,
  request: { name: string; sender: string; fence: Fence | undefined },
): Promise<Operation> {
  return amendStatus(store, request, (operation) => {
    const { phase, cancelledBy } = statusOf(operation);
    if (!isFinished(operation) || phase === 'Cancelled') return { cancelledBy: cancelledBy || request.sender };
    refuse(`Operation ${request.name} has already ${phase.toLowerCase()}`);
  });
}

import type { NodeResult, Operation } from '../../../gen/berth/v1/operation_pb.ts';
import type { WatchOperationRequest } from '../../../gen/berth/v1/operation_service_pb.ts';
import { chunksOf } from '../../../libs/basics/async/chunks.ts';
import { createScope, sleep } from '../../../libs/basics/async/wait.ts';
import { createWakeup } from '../../../libs/basics/async/wakeup.ts';
import { BerthError } from '../../../libs/basics/errors/berth-error.ts';
import { noSuchOperation } from '../../../libs/model/operations/amend.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import { isFinished } from '../../../libs/transport/commands/phases.ts';
import type { DeliveryContext } from '../context.ts';
import { specOf } from '../operations/rounds.ts';
import type { OperationRunner } from '../operations/runner.ts';
import { stepNodeKey } from '../store/records.ts';
import { termEnded } from '../store/retry.ts';

const MESSAGE_BYTES = 1024 * 1024;
/** The pause after a large update, so that a busy step sends each node's latest state and not every change. */
const PAUSE = { afterResults: 20, ms: 100 };

const bytesOf = ({ output, errorOutput, message }: NodeResult): number =>
  output.length + errorOutput.length + message.length + 256;

/** Hides the output of steps that have `secretOutput`. */
function createRedactor(operation: Operation): (result: NodeResult) => NodeResult {
  const secret = new Set(specOf(operation).steps.flatMap(({ name, secretOutput }) => (secretOutput ? name : [])));
  const hidden = { output: new Uint8Array(), outputSize: 0n, outputDigest: '' };
  return (result) => (secret.has(result.step) ? { ...result, ...hidden } : result);
}

/** Streams an operation and its results. It buffers only each node's latest result, however slowly the caller reads. */
export async function* watchOperation(
  { term, operations }: DeliveryContext,
  runner: OperationRunner,
  { name, uid: wanted }: WatchOperationRequest,
  caller: AbortSignal,
): AsyncIterable<{ results: NodeResult[]; operation?: Operation }> {
  const cached = operations.items.get(name);
  if (cached === undefined || isFinished(cached)) await operations.catchUp();
  const first = operations.items.get(name);
  if (first === undefined || (wanted && wanted !== metaOf(first).uid)) throw noSuchOperation(name);
  const { uid } = metaOf(first);
  const redact = createRedactor(first);

  const scope = createScope(term.signal);
  const { signal } = scope;
  const wakeup = createWakeup();
  const changed = new Map<string, NodeResult>();
  caller.addEventListener('abort', () => scope.abort(), { signal });
  operations.onChange((key) => key === name && wakeup.notify(), signal);
  runner.onResult((of, record) => {
    if (of !== uid || record === undefined) return;
    changed.set(stepNodeKey(record.result), record.result);
    wakeup.notify();
  }, signal);

  try {
    for (const [key, { result }] of await runner.resultsOf(uid)) if (!changed.has(key)) changed.set(key, result);
    while (!signal.aborted && !caller.aborted) {
      // Results are published before the status that follows from them, so `changed` is at least as new as this.
      const operation = operations.items.get(name);
      if (operation?.metadata?.uid !== uid) throw new BerthError('NotFound', `Operation ${name} has been deleted`);
      const count = changed.size;
      const parts = [...chunksOf([...changed.values()].map(redact), MESSAGE_BYTES, bytesOf)];
      changed.clear();
      for (const results of parts.slice(0, -1)) yield { results };
      yield { results: parts.at(-1) ?? [], operation };
      if (isFinished(operation)) return;
      if (count > PAUSE.afterResults) await sleep(PAUSE.ms, signal);
      await wakeup.wait(signal);
    }
    throw termEnded();
  } finally {
    scope.abort();
  }
}

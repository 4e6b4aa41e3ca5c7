import type { NodeResult, Operation } from '../../../gen/berth/v1/operation_pb.ts';
import type { OperationService } from '../../../gen/berth/v1/operation_service_pb.ts';
import { backoffMs, sleep } from '../../basics/async/wait.ts';
import { BerthError, hasCode } from '../../basics/errors/berth-error.ts';
import type { Client } from '../rpc/client.ts';
import { isFinished } from './phases.ts';

const RECONNECT = { firstMs: 50, maxMs: 1_000 };

export interface OperationState {
  readonly operation: Operation;
  /** Each node's latest attempt at each step that has started. */
  readonly results: readonly NodeResult[];
}

export interface FollowOptions {
  readonly signal?: AbortSignal;
  /** Called with the whole state, and the results that have changed since the last call. */
  onProgress?(state: OperationState, changed: readonly NodeResult[]): void;
  /** Called when the connection is lost. It is retried until `signal` aborts, or until this callback throws. */
  onInterruption?(error: BerthError): void;
}

/** Follows an operation across restarts and changes of leader, and returns how it ended. */
export async function followOperation(
  client: Pick<Client<typeof OperationService>, 'watchOperation'>,
  { name, uid = '' }: { name: string; uid?: string },
  { signal, onProgress, onInterruption }: FollowOptions = {},
): Promise<OperationState> {
  for (let failures = 0; !signal?.aborted; await sleep(backoffMs(failures, RECONNECT), signal)) {
    const latest = new Map<string, NodeResult>();
    let changed: NodeResult[] = [];
    try {
      for await (const { operation, results } of client.watchOperation({ name, uid }, { signal })) {
        for (const result of results) latest.set(`${result.step}/${result.node}`, result);
        changed = changed.concat(results);
        if (operation === undefined) continue;
        const state = { operation, results: [...latest.values()] };
        uid = operation.metadata?.uid ?? '';
        failures = 0;
        onProgress?.(state, changed);
        changed = [];
        if (isFinished(operation)) return state;
      }
    } catch (error) {
      // A server that is killed resets its streams, which gRPC reports as a cancellation or an internal error.
      if (!hasCode(error, 'Unavailable', 'Cancelled', 'Internal')) throw error;
      if (failures++ === 0 && !signal?.aborted) onInterruption?.(error);
    }
  }
  throw new BerthError('Cancelled', `no longer following Operation ${name}`);
}

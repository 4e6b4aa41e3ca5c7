import type { RemainingPod, WorkloadService } from '../../gen/berth/v1/workload_service_pb.ts';
import { sleep } from '../async/wait.ts';
import type { Client } from '../rpc/client.ts';

const STEP_PERIOD_MS = 200;

export interface DrainOptions {
  readonly node: string;
  readonly force?: boolean;
  readonly signal: AbortSignal;
  onProgress?(remaining: readonly RemainingPod[]): void;
}

/**
 * Cordons a node and moves its pods off. Resolves to those that are left: none, unless `signal` aborted or all of
 * them need force. The client may be the public API's, or one on a channel to the controller's leader.
 */
export async function drainNode(
  client: Pick<Client<typeof WorkloadService>, 'drain'>,
  { node, force, signal, onProgress }: DrainOptions,
): Promise<readonly RemainingPod[]> {
  for (let cordon = true; ; cordon = false) {
    const { remaining } = await client.drain({ node, force, cordon });
    onProgress?.(remaining);
    if (signal.aborted || remaining.every((pod) => pod.needsForce)) return remaining;
    await sleep(STEP_PERIOD_MS, signal);
  }
}

import type { DrainRequest, RemainingPod, WorkloadService } from '../../../gen/berth/v1/workload_service_pb.ts';
import { sleep } from '../../basics/async/wait.ts';
import { hasCode } from '../../basics/errors/berth-error.ts';
import type { Client } from '../../transport/rpc/client.ts';

const POLL_PERIOD_MS = 200;
/** Long, since a preview of a drain has the node measure its volumes. */
export const DRAIN_CALL_TIMEOUT_MS = 60_000;
/** How many calls in a row may find no leader. Volume moves go on meanwhile. */
const MISSES_MAX = 300;

interface DrainOptions extends Partial<Pick<DrainRequest, 'force' | 'bandwidth' | 'maxPauseSeconds' | 'leaveVolumes'>> {
  readonly node: string;
  readonly signal: AbortSignal;
  onProgress?(remaining: readonly RemainingPod[]): void;
}

/**
 * Cordons a node and moves its pods off. Resolves to the pods that remain: none, unless `signal` aborted or all of them
 * need force or were given up. `client` may call the public API or the controller's leader.
 */
export async function drainNode(
  client: Pick<Client<typeof WorkloadService>, 'drain'>,
  { signal, onProgress, ...request }: DrainOptions,
): Promise<readonly RemainingPod[]> {
  let { remaining } = await client.drain({ ...request, cordon: true });
  for (let misses = 0; ; ) {
    onProgress?.(remaining);
    if (signal.aborted || remaining.every((pod) => pod.needsForce || pod.givenUp)) return remaining;
    await sleep(POLL_PERIOD_MS, signal);
    try {
      ({ remaining } = await client.drain(request));
      misses = 0;
    } catch (error) {
      if (!hasCode(error, 'Unavailable', 'DeadlineExceeded', 'Aborted') || ++misses > MISSES_MAX) throw error;
    }
  }
}

import type { Container } from '../../../../gen/berth/v1/container_pb.ts';
import type { PodSpec } from '../../../../gen/berth/v1/pod_pb.ts';
import { backoffMs } from '../../../../libs/basics/async/wait.ts';
import { isSidecar } from '../pod-state.ts';

export interface RestartBackoff {
  readonly firstMs: number;
  readonly maxMs: number;
}

export function restartsAfter(spec: PodSpec, container: Container, failed: boolean): boolean {
  if (isSidecar(container)) return true;
  if (spec.restartPolicy === 'Never') return false;
  const runsToCompletion =
    spec.restartPolicy === 'OnFailure' || spec.initContainers.some(({ name }) => name === container.name);
  return failed || !runsToCompletion;
}

/** A run that lasted twice the longest back-off resets the count. */
export function crashesAfter(crashes: number, ranMs: number, { maxMs }: RestartBackoff): number {
  return ranMs >= 2 * maxMs ? 1 : crashes + 1;
}

/** The first restart is at once. */
export function restartDelayMs(crashes: number, backoff: RestartBackoff): number {
  return crashes <= 1 ? 0 : backoffMs(crashes - 1, backoff);
}

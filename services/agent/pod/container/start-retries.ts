import { backoffMs, sleep } from '../../../../libs/basics/async/wait.ts';
import { messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { StartError } from '../../runtimes/runtime.ts';
import type { PodContext } from '../pod-context.ts';
import { restartBackoffOf } from './restart-policy.ts';

/** What is missing, such as a Secret, often comes a moment later, and asking again is cheap. */
const START_RETRY = { firstMs: 100, maxMs: 5_000 };

interface StartRetryOptions {
  readonly container: string;
  readonly signal: AbortSignal;
  onWaiting(reason: string, message: string): void;
}

/**
 * Calls `start` until it succeeds, the pod fails or `signal` aborts. A pod that runs to completion has to end, so for
 * such a pod a refusal to run the container is returned instead of retried.
 */
export async function startWithRetries(
  pod: PodContext,
  start: () => Promise<void>,
  { container, signal, onWaiting }: StartRetryOptions,
): Promise<StartError | undefined> {
  for (let failures = 1; !signal.aborted; failures++) {
    try {
      await start();
      break;
    } catch (error) {
      if (signal.aborted) break;
      const known = error instanceof StartError ? error : undefined;
      if (known?.refused && ['Never', 'OnFailure'].includes(pod.state.pod.spec.restartPolicy)) return known;
      const reason = known?.reason ?? 'CreateContainerError';
      const message = messageOf(error);
      if (known?.final) {
        pod.fail({ reason, message: `${container}: ${message}` });
        break;
      }
      const pulling = reason === 'ErrImagePull';
      onWaiting(pulling && failures > 1 ? 'ImagePullBackOff' : reason, message);
      await sleep(backoffMs(failures, pulling ? restartBackoffOf(pod.node.settings) : START_RETRY), signal);
    }
  }
  return undefined;
}

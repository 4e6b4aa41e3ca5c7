import { sleep } from '../../../libs/basics/async/wait.ts';
import type { Wakeup } from '../../../libs/basics/async/wakeup.ts';
import { STOPPED_FOR_ANNOTATION } from '../../../libs/model/pods/pod-marks.ts';
import { own } from '../../../libs/model/resources/metadata.ts';
import { StartError } from '../runtimes/runtime.ts';
import type { PodContainers } from './container/pod-containers.ts';
import type { PodContext } from './pod-context.ts';

// The loops that run beside a pod's containers, until the pod is stopping.

/** Fails the pod at its activeDeadlineSeconds, or when its Job has failed. `updated` announces a new spec. */
export async function enforceDeadline({ state, stopping, fail }: PodContext, updated: Wakeup): Promise<void> {
  const acceptedAtMs = performance.now() - Math.max(0, Date.now() - state.acceptedAtMs);
  while (!stopping.aborted) {
    const seconds = state.pod.spec.activeDeadlineSeconds ?? Number.POSITIVE_INFINITY;
    const leftMs = acceptedAtMs + seconds * 1000 - performance.now();
    const stoppedFor = own(state.pod.metadata.annotations, STOPPED_FOR_ANNOTATION);
    if (stoppedFor) fail({ reason: stoppedFor, message: 'it was stopped because its Job has failed' });
    else if (leftMs > 0) await updated.wait(stopping, leftMs);
    else
      fail({ reason: 'DeadlineExceeded', message: `the pod was active for longer than its deadline of ${seconds} s` });
  }
}

/** Retries resizes, updates projected volumes, and evicts the pod when an emptyDir outgrows its limit. */
export async function resyncPeriodically(pod: PodContext, containers: PodContainers): Promise<void> {
  const { node, log, volumes, stopping } = pod;
  while (true) {
    await sleep(node.settings.volumeRefresh, stopping);
    if (stopping.aborted) return;
    // A resize that failed may succeed now that less memory is in use.
    for (const container of containers.all) container.resize();
    // A ConfigMap or Secret that is missing or out of reach is ordinary. A disk that fails is not.
    await volumes
      .refresh(pod.config)
      .catch((err) => log[err instanceof StartError ? 'debug' : 'warn']({ err }, 'volumes not refreshed'));
    const overflow = await volumes.overflow().catch((err) => log.warn({ err }, 'volumes not measured'));
    if (overflow) pod.fail(overflow);
  }
}

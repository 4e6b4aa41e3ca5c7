import { OneOffService } from '../../../../gen/berth/internal/v1/apps_pb.ts';
import type { App } from '../../../../gen/berth/v1/app_pb.ts';
import { untilAborted } from '../../../../libs/basics/async/wait.ts';
import { createWakeup } from '../../../../libs/basics/async/wakeup.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';
import { isFinal } from '../../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf, siblingKey } from '../../../../libs/model/resources/metadata.ts';
import { createClient } from '../../../../libs/transport/rpc/client.ts';
import { remove } from '../../../../libs/transport/store/operations.ts';
import type { Platform } from '../context.ts';
import { whyWaiting } from './follow.ts';
import { checkQuotaForOneOff } from './plan-limits.ts';

const START_TIMEOUT_MS = 120_000;

async function runningPod({ caches }: Platform, jobUid: string, signal: AbortSignal): Promise<string> {
  const pods = await caches.pods();
  const wakeup = createWakeup();
  pods.onChange(wakeup.notify, signal);
  const dueMs = performance.now() + START_TIMEOUT_MS;
  for (; ; await wakeup.wait(signal, dueMs - performance.now())) {
    const [pod] = pods.ownedBy(jobUid).values();
    if (pod?.status?.containerStatuses[0]?.state?.running) return pod.metadata.name;
    if (isFinal(pod?.status) || signal.aborted || performance.now() >= dueMs) {
      throw new BerthError('FailedPrecondition', `the pod for the command did not start${whyWaiting(pod)}`);
    }
  }
}

/** `berth app run`: the pod is removed when the call ends, so a client that is killed leaves nothing running. */
export async function* startOneOff(platform: Platform, app: App, signal: AbortSignal) {
  await checkQuotaForOneOff(platform, app);
  const controller = createClient(OneOffService, platform.channelTo('controller'));
  const { job, jobUid, launcher } = await controller.createOneOff({ key: keyOf(metaOf(app)) });
  try {
    yield { pod: await runningPod(platform, jobUid, signal), launcher };
    await untilAborted(signal);
  } finally {
    await platform.store.commit([[remove({ collection: kinds.Job.collection, key: siblingKey(app, job) })]]);
  }
}

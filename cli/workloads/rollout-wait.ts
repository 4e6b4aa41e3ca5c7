import type { Pod } from '../../gen/berth/v1/pod_pb.ts';
import { backoffMs, sleep } from '../../libs/basics/async/wait.ts';
import { BerthError } from '../../libs/basics/errors/berth-error.ts';
import { printable } from '../../libs/basics/text/wording.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';
import { whyPodWaits } from '../../libs/model/pods/pod-state.ts';
import { referenceTo } from '../../libs/model/resources/cells.ts';
import { type AnyObject, kinds, unwrap } from '../../libs/model/resources/kinds.ts';
import { controllerOf, metaOf } from '../../libs/model/resources/metadata.ts';
import { canWaitFor, progressOf, type RolloutProgress } from '../../libs/model/workloads/rollout-progress.ts';
import { isWorkload, podSelectorOf, type Workload } from '../../libs/model/workloads/workload.ts';
import { followUntil, type ObjectId, withDeadline } from '../objects/follow.ts';

/** Pods are polled, after a delay, because watching thousands of them would slow the rollout. */
const REASON_POLL = { firstMs: 2_000, maxMs: 5_000 };
const REASON_WORKLOADS_MAX = 10;
const PROGRESS_PERIOD_MS = 500;

interface WaitingPod {
  readonly name: string;
  readonly reason: string;
}

export interface RolloutTarget extends ObjectId {
  /** The generation that the caller applied, if it applied one. */
  readonly generation?: number;
}

interface Rollout extends RolloutTarget {
  latest?: AnyObject;
  progress: RolloutProgress;
  waiting?: WaitingPod;
  shownReason?: string;
  shown?: { message: string; atMs: number };
}

interface WaitOptions {
  /** 0 waits for as long as it takes. */
  readonly timeoutMs?: number;
  /** Receives each line of progress. Default: standard error. */
  readonly report?: (line: string) => void;
}

function lineAbout({ kind, name }: ObjectId, text: string): string {
  return `${referenceTo(kind.name, name)}: ${printable(text)}`;
}

function describeWait({ name, reason }: WaitingPod): string {
  return `pod ${name}: ${reason}`;
}

function describeFailure({ progress: { state, message }, waiting }: Rollout, timeoutMs: number): string {
  const outcome = state === 'moving' ? `timed out after ${timeoutMs / 1000}s` : 'failed';
  const cause =
    waiting && !message.includes(waiting.name) && !message.includes(waiting.reason) && describeWait(waiting);
  const details = [message, cause].filter(Boolean).join('; ');
  return details === '' ? outcome : `${outcome}: ${details}`;
}

/** Reads a page of pods at a time, and stops at the first pod that waits. */
async function findWaitingPod(
  client: BerthClient,
  workload: Workload,
  signal: AbortSignal,
): Promise<WaitingPod | undefined> {
  const { namespace, uid } = metaOf(workload);
  const request = { kind: kinds.Pod.name, namespace, labelSelector: podSelectorOf(workload), pageToken: '' };
  try {
    do {
      const { resources, nextPageToken } = await client.resources.list(request, { signal });
      for (const pod of resources.map(unwrap) as Pod[]) {
        const reason = controllerOf(metaOf(pod))?.uid === uid && whyPodWaits(pod);
        if (reason) return { name: metaOf(pod).name, reason };
      }
      request.pageToken = nextPageToken;
    } while (request.pageToken !== '');
  } catch (error) {
    // The reason is optional. If the API really is unreachable, the watch reports that.
    if (!(error instanceof BerthError)) throw error;
  }
  return undefined;
}

/**
 * Waits until each workload is rolled out, each Job is complete and each Pod is ready; other kinds need no wait.
 * Throws a BerthError naming those that failed, were deleted or ran out of time.
 */
export async function waitForRollouts(
  client: BerthClient,
  targets: readonly RolloutTarget[],
  { timeoutMs = 0, report = console.error }: WaitOptions = {},
): Promise<void> {
  const rollouts = targets
    .filter(({ kind }) => canWaitFor(kind))
    .map((target): Rollout => ({ ...target, progress: { state: 'moving', message: '' } }));
  const isMoving = ({ progress }: Rollout): boolean => progress.state === 'moving';

  function show(rollout: Rollout): void {
    const { progress, shown = { message: '', atMs: -Infinity } } = rollout;
    const tooSoon = isMoving(rollout) && performance.now() - shown.atMs < PROGRESS_PERIOD_MS;
    if (progress.state === 'failed' || progress.message === '' || progress.message === shown.message || tooSoon) return;
    rollout.shown = { message: progress.message, atMs: performance.now() };
    report(lineAbout(rollout, progress.message));
  }

  function settles(rollout: Rollout, object: AnyObject | undefined): boolean {
    rollout.latest = object;
    rollout.progress = object ? progressOf(object, rollout.generation) : { state: 'failed', message: 'it was deleted' };
    show(rollout);
    return !isMoving(rollout);
  }

  async function explainWaits(signal: AbortSignal): Promise<void> {
    for (let round = 1; !signal.aborted; round++) {
      await sleep(backoffMs(round, REASON_POLL), signal);
      if (signal.aborted) return;
      const moving = rollouts.filter(isMoving);
      for (const rollout of moving) show(rollout);
      for (const rollout of moving.slice(0, REASON_WORKLOADS_MAX)) {
        const { latest } = rollout;
        const pod = latest && isWorkload(latest) ? await findWaitingPod(client, latest, signal) : undefined;
        if (!isMoving(rollout) || signal.aborted) continue;
        rollout.waiting = pod;
        if (pod === undefined || pod.reason === rollout.shownReason) continue;
        rollout.shownReason = pod.reason;
        report(lineAbout(rollout, describeWait(pod)));
      }
    }
  }

  await withDeadline(timeoutMs, (signal) => {
    return Promise.race([followUntil(client, rollouts, { signal, settles }), explainWaits(signal)]);
  });
  const failures = rollouts
    .filter(({ progress }) => progress.state === 'moving' || progress.state === 'failed')
    .map((rollout) => lineAbout(rollout, describeFailure(rollout, timeoutMs)));
  if (failures.length > 0) {
    const code = rollouts.some(isMoving) ? 'DeadlineExceeded' : 'FailedPrecondition';
    throw new BerthError(code, failures.join('\nerror: '));
  }
}

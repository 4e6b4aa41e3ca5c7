import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import type { Wakeup } from '../../../libs/basics/async/wakeup.ts';
import type { Assignment } from '../../../libs/decisions/placement/assignment/assign.ts';
import type { PlacementPod } from '../../../libs/decisions/placement/pod.ts';
import type { Scheduler, SchedulingDecision } from '../../../libs/decisions/placement/scheduler.ts';
import { usesDisks } from '../../../libs/model/volumes/claims.ts';
import type { BindClient } from './bind-client.ts';
import type { StateSync } from './state-sync.ts';
import type { WaitReporter } from './wait-reporter.ts';

/** How long the loop may schedule before it yields to the event loop. */
const SLICE_MS = 10;
/** About a thousand binds. Only a large gang makes a larger request. */
const REQUEST_BYTES = 96 * 1024;
const REFERENCE_OVERHEAD_BYTES = 16;
/** A pod with disks takes several times as long to commit, so it counts as this much more. */
const DISKS_BYTES = 256;
/** One request is being committed while the second travels. Each costs round trips, so the third grows meanwhile. */
const UNANSWERED_REQUESTS_MAX = 2;
/** Before unschedulable pods are retried, the loop pauses this many times as long as their last attempts took. */
const RETRY_PAUSE_FACTOR = 9;
/** While new pods keep coming, pods that only another pod's arrival could help are retried this often. */
const SENSITIVE_RETRY_MS = 1_000;

interface LoopOptions {
  readonly scheduler: Scheduler;
  readonly sync: StateSync;
  readonly reporter: WaitReporter;
  readonly bindClient: BindClient;
  readonly wakeup: Wakeup;
}

interface Batch {
  readonly binds: Assignment[];
  readonly preemptions: Required<Assignment>[];
  bytes: number;
}

const reference = ({ key, uid }: PlacementPod): { key: string; uid: string } => ({ key, uid });

function bytesOf(assignments: readonly Assignment[]): number {
  let bytes = 0;
  for (const { pod, node, victims = [] } of assignments) {
    for (const { key, uid } of [pod, ...victims]) bytes += key.length + uid.length + REFERENCE_OVERHEAD_BYTES;
    bytes += node.length + (usesDisks(pod.spec) ? DISKS_BYTES : 0);
    if (pod.replicaNodes) bytes += pod.replicaNodes.join().length + REFERENCE_OVERHEAD_BYTES;
  }
  return bytes;
}

/** Runs the scheduler in slices of time, and sends its decisions to pod-source in batches, until `signal` aborts. */
export async function runSchedulingLoop(options: LoopOptions, signal: AbortSignal): Promise<void> {
  const { scheduler, sync, reporter, bindClient, wakeup } = options;
  let unanswered = 0;
  let retriedAtMs = 0;
  let pauseUntilMs = 0;
  let drained = true;
  /** Decided and not sent yet, oldest first. */
  const batches: Batch[] = [];

  async function send({ binds, preemptions }: Batch): Promise<void> {
    unanswered++;
    const reply = await bindClient({
      binds: binds.map(({ pod, node }) => ({
        key: pod.key,
        uid: pod.uid,
        node,
        binpack: scheduler.state.strategyFor(pod) === 'binpack',
        replicaNodes: pod.replicaNodes?.slice(),
      })),
      preemptions: preemptions.map(({ pod, node, victims }) => ({
        pod: reference(pod),
        node,
        victims: victims.map(reference),
      })),
    });
    unanswered--;
    wakeup.notify();
    if (reply === undefined) return;
    for (const { index, reason } of reply.refusals) {
      const assignment = binds[index];
      if (assignment === undefined) continue;
      sync.bindRefused(assignment, reason);
      reporter.noteRefusal(assignment.pod);
    }
    for (const { victims } of preemptions) sync.preemptionAccepted(victims);
  }

  function retryIfDue(nowMs: number): void {
    const due = scheduler.retryDue();
    if (due === 'none' || nowMs < pauseUntilMs) return;
    if (due === 'sensitive' && !drained && nowMs - retriedAtMs < SENSITIVE_RETRY_MS) return;
    scheduler.retry();
    retriedAtMs = nowMs;
    pauseUntilMs = nowMs + RETRY_PAUSE_FACTOR * (performance.now() - nowMs);
  }

  /** The batch that these assignments go in, all together. */
  function batchFor(assignments: readonly Assignment[]): Batch {
    const bytes = bytesOf(assignments);
    const last = batches.at(-1);
    const batch = last && last.bytes + bytes <= REQUEST_BYTES ? last : { binds: [], preemptions: [], bytes: 0 };
    if (batch !== last) batches.push(batch);
    batch.bytes += bytes;
    return batch;
  }

  function enqueue({ binds, preemptions, parked }: SchedulingDecision): void {
    if (binds.length > 0) batchFor(binds).binds.push(...binds);
    for (const assignment of binds) sync.bindSent(assignment);
    for (const preemption of preemptions) {
      batchFor([preemption]).preemptions.push(preemption);
      sync.preemptionSent(preemption.victims);
    }
    if (parked) reporter.noteParked(parked);
  }

  function scheduleSlice(): void {
    const startMs = performance.now();
    retryIfDue(startMs);
    let nowMs = performance.now();
    do {
      const decision = scheduler.scheduleOne();
      drained = decision === undefined;
      if (decision === undefined) break;
      enqueue(decision);
      const tookMs = performance.now() - nowMs;
      nowMs += tookMs;
      if (decision.binds.length === 0) pauseUntilMs = Math.max(pauseUntilMs, nowMs) + RETRY_PAUSE_FACTOR * tookMs;
    } while (nowMs - startMs < SLICE_MS);
  }

  while (!signal.aborted) {
    if (batches.length <= 1) scheduleSlice();
    for (const batch of batches.splice(0, UNANSWERED_REQUESTS_MAX - unanswered)) void send(batch);
    const pauseMs = scheduler.retryDue() === 'none' ? undefined : Math.max(0, pauseUntilMs - performance.now());
    if (batches.length > 1) await wakeup.wait(signal);
    else if (drained) await wakeup.wait(signal, pauseMs);
    await yieldToEventLoop();
  }
}

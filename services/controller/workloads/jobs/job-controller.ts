import { create } from '@bufbuild/protobuf';
import type { Condition } from '../../../../gen/berth/v1/meta_pb.ts';
import { type Job, type JobSpec, type JobStatus, JobStatusSchema } from '../../../../gen/berth/v1/workload_pb.ts';
import { backoffMs } from '../../../../libs/basics/async/wait.ts';
import {
  COUNTED_ANNOTATION,
  isCounted,
  isLost,
  STOPPED_FOR_ANNOTATION,
  withAnnotation,
} from '../../../../libs/model/pods/pod-marks.ts';
import { deletePod, putPod, removePod } from '../../../../libs/model/pods/pod-operations.ts';
import { isFinal, isReady, isTerminating, type PodRecord } from '../../../../libs/model/pods/pod-record.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { findCondition, own, timestamp, withCondition } from '../../../../libs/model/resources/metadata.ts';
import { putObject, removeObject } from '../../../../libs/model/resources/object-operations.ts';
import type { PodSlot } from '../../../../libs/model/workloads/new-pod.ts';
import { templateHash } from '../../../../libs/model/workloads/template.ts';
import { endOf } from '../../../../libs/model/workloads/workload.ts';
import type { Term } from '../../../../libs/transport/manager/term.ts';
import { TRANSACTION_MAX_WRITES, type Transaction } from '../../../../libs/transport/store/operations.ts';
import type { ControllerContext } from '../../context.ts';
import type { ReconcileResult } from '../../reconcile/reconciler.ts';
import { recordRevision } from '../pods/revision-history.ts';
import { retainNodeFor, startWorkloadReconciler, type WorkloadState } from '../pods/workload-reconciler.ts';
import { decideEnd, type JobEnd, nextIndexes, untilDeadlineMs, wantedActive, withEnded } from './job-status.ts';

const BACKOFF_MAX_MS = 360_000;

interface JobState extends WorkloadState<Job> {
  readonly spec: JobSpec;
  readonly status: JobStatus;
  /** Pods that have not ended, those being stopped included: their work is not handed out again until they exit. */
  readonly running: readonly PodRecord[];
}

/** Counts ended pods and annotates them in one transaction, so that each counts once, across leaders and removals. */
function countEnded(
  { workload, spec, status, memory, nowMs }: JobState,
  ended: readonly PodRecord[],
): ReconcileResult<Job> {
  const batch = ended.slice(0, TRANSACTION_MAX_WRITES - 1);
  const counted: Job = { ...workload, status: withEnded(status, spec, batch) };
  const failed = batch.filter((pod) => pod.status?.phase === 'Failed');
  for (const pod of failed) retainNodeFor(pod, pod.spec.retainNodeSeconds, memory);
  const count = failed.length > 0 ? (memory.failures?.count ?? 0) + 1 : 0;
  memory.failures = { revision: templateHash(workload), count, atMs: nowMs };
  const annotated = batch.map((pod) => putPod(withAnnotation(pod, COUNTED_ANNOTATION, 'true'), pod.entry.revision));
  return { transactions: [[putObject(counted), ...annotated]] };
}

/** True if the pod may have logs that its node can still serve. */
const isWorthKeeping = (pod: PodRecord): boolean => pod.node !== '' && !isLost(pod) && !isTerminating(pod);

/** Stops a failed Job's pod without deleting it. An older agent ignores the annotation and obeys the deadline. */
function stopAndKeep(pod: PodRecord, reason: string): Transaction {
  if (own(pod.metadata.annotations, STOPPED_FOR_ANNOTATION) !== undefined) return [];
  const annotations = { ...pod.metadata.annotations, [STOPPED_FOR_ANNOTATION]: reason, [COUNTED_ANNOTATION]: 'true' };
  const spec = { ...pod.spec, activeDeadlineSeconds: 1 };
  return [putPod({ ...pod.stored, metadata: { ...pod.metadata, annotations }, spec }, pod.entry.revision)];
}

function finish({ workload, status, running }: JobState, end: JobEnd): ReconcileResult<Job> {
  const conditions = withCondition(status.conditions, { ...end, status: 'True' });
  const completionTime = end.type === 'Complete' ? timestamp() : '';
  const counts = { active: running.length, failed: status.failed + running.filter(isWorthKeeping).length };
  return {
    next: { ...workload, status: { ...status, ...counts, completionTime, conditions } },
    events: [{ type: completionTime ? 'Normal' : 'Warning', reason: end.reason, message: end.message }],
  };
}

function cleanUpEnded({ workload, spec, status, running }: JobState, end: Condition): ReconcileResult<Job> {
  const keptMs = Date.parse(end.lastTransitionTime) + (spec.ttlSecondsAfterFinished ?? Infinity) * 1000 - Date.now();
  if (keptMs <= 0) return { transactions: [[removeObject(workload)]] };
  return {
    transactions: running.map((pod) => (isWorthKeeping(pod) ? stopAndKeep(pod, end.reason) : deletePod(pod))),
    next: { ...workload, status: { ...status, active: running.length } },
    requeueAfterMs: keptMs,
  };
}

/** A suspended Job's deadline starts again when it is resumed. */
function withSuspension(status: JobStatus, suspend: boolean): JobStatus {
  const startTime = suspend ? '' : status.startTime || timestamp();
  if (!suspend && !findCondition(status.conditions, 'Suspended')) return { ...status, startTime };
  const reason = suspend ? 'JobSuspended' : 'JobResumed';
  const suspended = { type: 'Suspended', status: suspend ? 'True' : 'False', reason } as const;
  return { ...status, startTime, conditions: withCondition(status.conditions, suspended) };
}

function advance(run: JobState, firstBackoffMs: number): ReconcileResult<Job> {
  const { workload, spec, status, running, memory, nowMs } = run;
  const active = running.filter((pod) => !isTerminating(pod));
  const wanted = wantedActive(spec, status, active.length);
  const { count = 0, atMs = 0 } = memory.failures ?? {};
  const waitMs = count > 0 ? atMs + backoffMs(count, { firstMs: firstBackoffMs, maxMs: BACKOFF_MAX_MS }) - nowMs : 0;
  const length = waitMs > 0 ? 0 : Math.max(0, wanted - running.length);
  const slots: PodSlot[] =
    spec.completionMode === 'Indexed'
      ? nextIndexes(status, running, length).map((index) => ({ index }))
      : Array.from({ length }, () => ({}));
  const progress = (pod: PodRecord): number => Number(pod.node !== '') + Number(isReady(pod.status));
  const excess =
    active.length > wanted ? active.toSorted((left, right) => progress(right) - progress(left)).slice(wanted) : [];
  const stops = excess.map((pod) => deletePod(pod));
  return {
    transactions: [recordRevision(run), ...stops, ...run.start(templateHash(workload), slots)],
    next: { ...workload, status: { ...status, active: active.length } },
    requeueAfterMs: Math.min(untilDeadlineMs(spec, status, Date.now()), waitMs > 0 ? waitMs : Infinity),
  };
}

function reconcile(state: WorkloadState<Job>, firstBackoffMs: number): ReconcileResult<Job> {
  const { workload, pods } = state;
  if (workload.spec === undefined) return {};
  const status = withSuspension(workload.status ?? create(JobStatusSchema), workload.spec.suspend);
  const run = { ...state, spec: workload.spec, status, running: pods.filter((pod) => !isFinal(pod.status)) };
  const end = endOf(workload);
  if (end) return cleanUpEnded(run, end);

  // How a pod ends after it was told to stop says nothing about its work, and a lost node is not the Job's failure.
  const discarded = pods.filter((pod) => isLost(pod) || (isFinal(pod.status) && isTerminating(pod)));
  if (discarded.length > 0) return { transactions: discarded.map(removePod) };
  const ended = pods.filter((pod) => isFinal(pod.status) && !isCounted(pod));
  if (ended.length > 0) return countEnded(run, ended);
  const newEnd = decideEnd(run.spec, status, run.running, Date.now());
  return newEnd ? finish(run, newEnd) : advance(run, firstBackoffMs);
}

export function startJobController(term: Term, context: ControllerContext): void {
  startWorkloadReconciler(term, context, kinds.Job, (state) => reconcile(state, context.settings.jobBackoff));
}

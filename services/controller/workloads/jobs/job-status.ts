import type { ContainerStatus } from '../../../../gen/berth/v1/container_pb.ts';
import type { JobSpec, JobStatus } from '../../../../gen/berth/v1/workload_pb.ts';
import type { PodRecord } from '../../../../libs/model/pods/pod-record.ts';
import { containerStatusesOf } from '../../../../libs/model/pods/pod-state.ts';
import { own } from '../../../../libs/model/resources/metadata.ts';
import { formatIndexes, parseIndexes } from '../../../../libs/model/workloads/index-set.ts';
import { COMPLETION_INDEX_ANNOTATION } from '../../../../libs/model/workloads/template.ts';

const DEFAULT_BACKOFF_LIMIT = 6;

export interface JobEnd {
  readonly type: 'Complete' | 'Failed';
  readonly reason: string;
  readonly message: string;
}

function indexOf(pod: PodRecord): number {
  return Number(own(pod.metadata.annotations, COMPLETION_INDEX_ANNOTATION));
}

/** The status with these ended pods added to its counts. */
export function withEnded(status: JobStatus, spec: JobSpec, ended: readonly PodRecord[]): JobStatus {
  const succeeded = ended.filter((pod) => pod.status?.phase === 'Succeeded');
  const failed = status.failed + ended.length - succeeded.length;
  if (spec.completionMode !== 'Indexed') return { ...status, failed, succeeded: status.succeeded + succeeded.length };
  const indexes = parseIndexes(status.completedIndexes);
  for (const pod of succeeded) indexes.add(indexOf(pod));
  return { ...status, failed, succeeded: indexes.size, completedIndexes: formatIndexes(indexes) };
}

function isRetrying({ state }: ContainerStatus): boolean {
  const starting = ['ContainerCreating', 'PodInitializing'].includes(state?.waiting?.reason ?? '');
  return starting || state?.running !== undefined || state?.terminated?.exitCode === 0;
}

/** Under OnFailure the agent restarts containers in place. The last retry that `limit` allows is left to finish. */
function hasUsedUpRestarts(running: readonly PodRecord[], limit: number): boolean {
  const restarted = running
    .filter(({ spec }) => spec.restartPolicy === 'OnFailure')
    .flatMap(({ status }) => containerStatusesOf(status))
    .filter(({ restartCount }) => restartCount > 0);
  const restarts = restarted.reduce((sum, { restartCount }) => sum + restartCount, 0);
  return restarts > limit || (restarts === limit && !restarted.every(isRetrying));
}

/** Infinity when the Job has no deadline, or its clock is not running. */
export function untilDeadlineMs(spec: JobSpec, status: JobStatus, epochMs: number): number {
  if (spec.activeDeadlineSeconds === undefined || status.startTime === '') return Infinity;
  return Date.parse(status.startTime) + spec.activeDeadlineSeconds * 1000 - epochMs;
}

/** How the Job ends, if it should end now. `running` are the pods that have not ended. */
export function decideEnd(
  spec: JobSpec,
  status: JobStatus,
  running: readonly PodRecord[],
  epochMs: number,
): JobEnd | undefined {
  const limit = spec.backoffLimit ?? DEFAULT_BACKOFF_LIMIT;
  if (status.failed > limit || hasUsedUpRestarts(running, limit)) {
    const message = `it failed more often than its backoffLimit of ${limit} allows`;
    return { type: 'Failed', reason: 'BackoffLimitExceeded', message };
  }
  if (status.succeeded >= (spec.completions ?? 1) && running.length === 0) {
    return { type: 'Complete', reason: 'CompletionsReached', message: `${status.succeeded} of its pods succeeded` };
  }
  if (untilDeadlineMs(spec, status, epochMs) > 0) return undefined;
  const message = `it ran for longer than its activeDeadlineSeconds of ${spec.activeDeadlineSeconds}`;
  return { type: 'Failed', reason: 'DeadlineExceeded', message };
}

/** How many pods should be running. With no `completions`, no further pod starts after the first success. */
export function wantedActive(
  { parallelism = 1, completions, suspend }: JobSpec,
  status: JobStatus,
  active: number,
): number {
  if (suspend) return 0;
  if (completions === undefined) return status.succeeded > 0 ? Math.min(active, parallelism) : parallelism;
  return Math.max(0, Math.min(parallelism, completions - status.succeeded));
}

/** The lowest `count` indexes that are neither done nor running. */
export function nextIndexes(status: JobStatus, running: readonly PodRecord[], count: number): number[] {
  const taken = parseIndexes(status.completedIndexes);
  for (const pod of running) taken.add(indexOf(pod));
  const indexes: number[] = [];
  for (let index = 0; indexes.length < count; index++) if (!taken.has(index)) indexes.push(index);
  return indexes;
}

import { create } from '@bufbuild/protobuf';
import { ObjectReferenceSchema } from '../../../../gen/berth/v1/meta_pb.ts';
import {
  type CronJob,
  type CronJobStatus,
  CronJobStatusSchema,
  type Job,
  JobSchema,
} from '../../../../gen/berth/v1/workload_pb.ts';
import { metaOf, newMetadata, ownerReferenceTo, timestamp } from '../../../../libs/model/resources/metadata.ts';
import { parseSchedule } from '../../../../libs/model/workloads/schedule.ts';
import { endOf } from '../../../../libs/model/workloads/workload.ts';

const SCHEDULED_ANNOTATION = 'batch.kubernetes.io/cronjob-scheduled-timestamp';

export interface CronJobPlan {
  readonly start?: Job;
  readonly remove: readonly Job[];
  readonly status: CronJobStatus;
  /** The due time of a run that was skipped, being later than startingDeadlineSeconds allows. */
  readonly missed?: string;
  readonly nextDueEpochMs: number;
}

/** The Job is named after its due time, so that no run starts twice. */
function jobFor(cronJob: CronJob, dueMs: number): Job {
  const { namespace, name } = metaOf(cronJob);
  const template = cronJob.spec?.jobTemplate;
  const metadata = newMetadata({
    namespace,
    name: `${name}-${Math.floor(dueMs / 60_000)}`,
    labels: template?.metadata?.labels,
    annotations: { ...template?.metadata?.annotations, [SCHEDULED_ANNOTATION]: timestamp(dueMs) },
    ownerReferences: [ownerReferenceTo(cronJob)],
  });
  return create(JobSchema, { metadata, spec: template?.spec });
}

function beyondHistory(jobs: readonly Job[], type: 'Complete' | 'Failed', limit: number): Job[] {
  return jobs
    .filter((job) => endOf(job)?.type === type && !isRunning(job))
    .sort((left, right) => Date.parse(metaOf(right).creationTimestamp) - Date.parse(metaOf(left).creationTimestamp))
    .slice(limit);
}

function withJobs(status: CronJobStatus, jobs: readonly Job[]): CronJobStatus {
  const active = jobs
    .filter((job) => !endOf(job))
    .map(metaOf)
    .map(({ namespace, name, uid }) =>
      create(ObjectReferenceSchema, { apiVersion: 'batch/v1', kind: 'Job', namespace, name, uid }),
    );
  const successes = [status.lastSuccessfulTime, ...jobs.map((job) => job.status?.completionTime ?? '')];
  return { ...status, active, lastSuccessfulTime: successes.sort().at(-1) ?? '' };
}

/** A changed schedule counts from now. Its earlier times are not missed runs, since it did not apply then. */
function withScheduleSeen({ spec, status = create(CronJobStatusSchema) }: CronJob, epochMs: number): CronJobStatus {
  const observedSchedule = `${spec?.schedule.trim().split(/\s+/).join(' ')} ${spec?.timeZone || 'UTC'}`;
  const changed = status.observedSchedule !== '' && status.observedSchedule !== observedSchedule;
  return { ...status, observedSchedule, skippedUntil: changed ? timestamp(epochMs) : status.skippedUntil };
}

/** A Job that has failed still runs until its pods have exited. */
const isRunning = (job: Job): boolean => !endOf(job) || (job.status?.active ?? 0) > 0;

/** What a CronJob with these Jobs calls for at `epochMs`. Of several missed runs, only the last is started. */
export function planCronJob(cronJob: CronJob, jobs: readonly Job[], epochMs: number): CronJobPlan {
  const { spec } = cronJob;
  const status = withJobs(withScheduleSeen(cronJob, epochMs), jobs);
  const remove = [
    ...beyondHistory(jobs, 'Complete', spec?.successfulJobsHistoryLimit ?? 3),
    ...beyondHistory(jobs, 'Failed', spec?.failedJobsHistoryLimit ?? 1),
  ];
  if (spec === undefined || spec.suspend) return { remove, status, nextDueEpochMs: Infinity };

  const schedule = parseSchedule(spec.schedule, spec.timeZone);
  const times = [metaOf(cronJob).creationTimestamp, status.lastScheduleTime, status.skippedUntil];
  const sinceMs = Math.max(...times.map((time) => Date.parse(time) || 0));
  const dueMs = schedule.latest(sinceMs, epochMs);
  const idle = { remove, status, nextDueEpochMs: schedule.next(dueMs ?? sinceMs) };
  if (dueMs === undefined) return idle;
  if (Math.floor((epochMs - dueMs) / 1000) > (spec.startingDeadlineSeconds ?? Infinity)) {
    return { ...idle, status: { ...status, skippedUntil: timestamp(dueMs) }, missed: timestamp(dueMs) };
  }

  if (spec.concurrencyPolicy === 'Forbid' && jobs.some(isRunning)) return idle;
  const replaced = spec.concurrencyPolicy === 'Replace' ? jobs.filter((job) => !endOf(job)) : [];
  const start = jobFor(cronJob, dueMs);
  const kept = [...jobs.filter((job) => !replaced.includes(job)), start];
  return {
    ...idle,
    start,
    remove: [...remove, ...replaced],
    status: { ...withJobs(status, kept), lastScheduleTime: timestamp(dueMs) },
  };
}

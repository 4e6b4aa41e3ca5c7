import { create } from '@bufbuild/protobuf';
import { Cron } from 'croner';
import { ObjectReferenceSchema } from '../../../gen/berth/v1/meta_pb.ts';
import {
  type CronJob,
  type CronJobStatus,
  CronJobStatusSchema,
  type Job,
  JobSchema,
} from '../../../gen/berth/v1/workload_pb.ts';
import { metaOf, newMetadata, ownerReferenceTo, timestamp } from '../../../libs/resources/metadata.ts';
import { endOf } from './job-status.ts';

const SCHEDULED_ANNOTATION = 'batch.kubernetes.io/cronjob-scheduled-timestamp';

export interface CronStep {
  readonly start?: Job;
  readonly remove: readonly Job[];
  readonly status: CronJobStatus;
  /** The time of a run that was given up, being later than startingDeadlineSeconds. */
  readonly missed?: string;
  readonly nextDueEpochMs: number;
}

/** Named after its time, so that no run starts twice. */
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
    .filter((job) => endOf(job)?.type === type)
    .sort((left, right) => Date.parse(metaOf(right).creationTimestamp) - Date.parse(metaOf(left).creationTimestamp))
    .slice(limit);
}

function statusWith(cronJob: CronJob, jobs: readonly Job[]): CronJobStatus {
  const status = cronJob.status ?? create(CronJobStatusSchema);
  const active = jobs
    .filter((job) => !endOf(job))
    .map(metaOf)
    .map(({ namespace, name, uid }) =>
      create(ObjectReferenceSchema, { apiVersion: 'batch/v1', kind: 'Job', namespace, name, uid }),
    );
  const successes = [status.lastSuccessfulTime, ...jobs.map((job) => job.status?.completionTime ?? '')];
  return { ...status, active, lastSuccessfulTime: successes.sort().at(-1) ?? '' };
}

/** What a CronJob with these Jobs calls for at `epochMs`. Of several runs that were missed, only the last is made up. */
export function stepCronJob(cronJob: CronJob, jobs: readonly Job[], epochMs: number): CronStep {
  const { spec } = cronJob;
  const status = statusWith(cronJob, jobs);
  const remove = [
    ...beyondHistory(jobs, 'Complete', spec?.successfulJobsHistoryLimit ?? 3),
    ...beyondHistory(jobs, 'Failed', spec?.failedJobsHistoryLimit ?? 1),
  ];
  if (spec === undefined || spec.suspend) return { remove, status, nextDueEpochMs: Infinity };

  const schedule = new Cron(spec.schedule, { timezone: spec.timeZone || 'UTC' });
  const idle = { remove, status, nextDueEpochMs: schedule.nextRun(new Date(epochMs))?.getTime() ?? Infinity };
  const dueMs = schedule.previousRuns(1, new Date(epochMs + 1))[0]?.getTime() ?? -Infinity;
  if (dueMs <= Date.parse(status.lastScheduleTime || metaOf(cronJob).creationTimestamp)) return idle;
  const lateSeconds = Math.floor((epochMs - dueMs) / 1000);
  if (lateSeconds > (spec.startingDeadlineSeconds ?? Infinity)) return { ...idle, missed: timestamp(dueMs) };

  const running = jobs.filter((job) => !endOf(job));
  if (running.length > 0 && spec.concurrencyPolicy === 'Forbid') return idle;
  const replaced = spec.concurrencyPolicy === 'Replace' ? running : [];
  const start = jobFor(cronJob, dueMs);
  const kept = [...jobs.filter((job) => !replaced.includes(job)), start];
  return {
    ...idle,
    start,
    remove: [...remove, ...replaced],
    status: { ...statusWith(cronJob, kept), lastScheduleTime: timestamp(dueMs) },
  };
}

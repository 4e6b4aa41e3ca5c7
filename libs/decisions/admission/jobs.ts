import { PodTemplateSpecSchema } from '../../../gen/berth/v1/pod_pb.ts';
import type { CronJob, Job, JobSpec } from '../../../gen/berth/v1/workload_pb.ts';
import { messageOf } from '../../basics/errors/berth-error.ts';
import { quote } from '../../basics/text/wording.ts';
import type { Field } from '../../model/resources/field.ts';
import { limits } from '../../model/resources/limits.ts';
import { hasScheduleShape, parseSchedule } from '../../model/workloads/schedule.ts';
import { checkLabelsAndAnnotations } from './names.ts';
import { admitTemplate } from './pod.ts';
import { checkChoice, checkRange, checkUnchanged, IMMUTABLE, isPresent } from './values.ts';

const DEFAULT_BACKOFF_LIMIT = 6;
const SCHEDULE_MAX_LENGTH = 512;

function admitJobSpec(spec: JobSpec, field: Field): void {
  if (spec.parallelism === undefined) spec.completions ??= 1;
  spec.parallelism ??= 1;
  spec.backoffLimit ??= DEFAULT_BACKOFF_LIMIT;
  spec.completionMode ||= 'NonIndexed';
  checkRange(spec.parallelism, field.at('parallelism'), 0, limits.replicas);
  checkRange(spec.completions, field.at('completions'), 0, limits.replicas);
  checkRange(spec.backoffLimit, field.at('backoffLimit'), 0);
  checkRange(spec.activeDeadlineSeconds, field.at('activeDeadlineSeconds'), 1);
  checkRange(spec.ttlSecondsAfterFinished, field.at('ttlSecondsAfterFinished'), 0);
  checkChoice(spec.completionMode, field.at('completionMode'), ['NonIndexed', 'Indexed']);
  if (spec.completionMode === 'Indexed' && spec.completions === undefined) {
    field.at('completions').refuse('is required when completionMode is Indexed');
  }
  admitTemplate(spec.template, field.at('template'), { restartPolicies: ['OnFailure', 'Never'] });
}

export function admitJob({ spec }: Job, root: Field, existing: Job | undefined): void {
  const field = root.at('spec');
  if (!isPresent(spec, field)) return;
  admitJobSpec(spec, field);
  const before = existing?.spec;
  if (before === undefined) return;
  checkUnchanged(PodTemplateSpecSchema, [spec.template, before.template], field.at('template'));
  for (const name of ['completions', 'completionMode'] as const) {
    if (spec[name] !== before[name]) field.at(name).refuse(IMMUTABLE);
  }
}

function checkSchedule(schedule: string, field: Field): void {
  if (schedule === '') field.refuse('is required');
  else if (schedule.includes('TZ=')) field.refuse('must not name a time zone; use timeZone');
  else if (schedule.length > SCHEDULE_MAX_LENGTH || !hasScheduleShape(schedule)) {
    field.refuse(`${quote(schedule)} must be five fields (minute, hour, day, month, weekday) or a name such as @daily`);
  } else {
    try {
      const { warnings, next } = parseSchedule(schedule);
      for (const warning of warnings) field.warn(warning);
      if (next(0) === Infinity) field.warn(`${quote(schedule)} never comes due`);
    } catch (error) {
      field.refuse(`${quote(schedule)} is not a schedule: ${messageOf(error).replace(/^Cron\w+: /, '')}`);
    }
  }
}

function checkTimeZone(timeZone: string, field: Field): void {
  try {
    new Intl.DateTimeFormat('en', { timeZone }).resolvedOptions();
  } catch {
    field.refuse(`${quote(timeZone)} is not a time zone; write one such as Europe/Paris or Etc/UTC`);
  }
}

export function admitCronJob({ spec }: CronJob, root: Field): void {
  const field = root.at('spec');
  if (!isPresent(spec, field)) return;
  spec.concurrencyPolicy ||= 'Allow';
  spec.successfulJobsHistoryLimit ??= 3;
  spec.failedJobsHistoryLimit ??= 1;
  checkSchedule(spec.schedule, field.at('schedule'));
  if (spec.timeZone !== '') checkTimeZone(spec.timeZone, field.at('timeZone'));
  checkChoice(spec.concurrencyPolicy, field.at('concurrencyPolicy'), ['Allow', 'Forbid', 'Replace']);
  for (const name of ['startingDeadlineSeconds', 'successfulJobsHistoryLimit', 'failedJobsHistoryLimit'] as const) {
    checkRange(spec[name], field.at(name), 0);
  }
  const { metadata, spec: job } = spec.jobTemplate ?? {};
  if (metadata) checkLabelsAndAnnotations(metadata, field.at('jobTemplate.metadata'));
  if (isPresent(job, field.at('jobTemplate.spec'))) admitJobSpec(job, field.at('jobTemplate.spec'));
}

import type { CronJobSpec } from '../../../../gen/berth/v1/workload_pb.ts';
import { messageOf } from '../../../basics/errors/berth-error.ts';
import { quote } from '../../../basics/text/wording.ts';
import { cronJobHealth } from '../../../model/health/workload-health.ts';
import { formatAge, formatImages } from '../../../model/resources/cells.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { hasScheduleShape, parseSchedule } from '../../../model/workloads/schedule.ts';
import { checkLabelsAndAnnotations, nameForms } from '../../admission/names.ts';
import { checkChoice, checkRange, isPresent } from '../../admission/values.ts';
import { admitJobSpec } from '../../admission/workloads.ts';
import { defineKind, TENANTS_WRITE } from '../definition.ts';

const SCHEDULE_MAX_LENGTH = 512;

function checkSchedule(schedule: string, field: Field): void {
  if (schedule === '') field.refuseMissing('is required');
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

function admitCronJob(spec: CronJobSpec, field: Field): void {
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

export const cronJobDefinition = defineKind(kinds.CronJob, {
  nameForm: nameForms.cronJob,
  admitSpec: admitCronJob,
  roles: TENANTS_WRITE,
  confine({ object, root }) {
    if (object.spec?.concurrencyPolicy !== 'Allow') return;
    root.at('spec.concurrencyPolicy').refuse("must be Forbid or Replace, or runs could pile up past a tenant's quota");
  },
  health: cronJobHealth,
  columns: {
    SCHEDULE: ({ spec }) => spec?.schedule,
    TIMEZONE: ({ spec }) => spec?.timeZone,
    SUSPEND: ({ spec }) => (spec?.suspend ? 'True' : 'False'),
    ACTIVE: ({ status }) => status?.active.length ?? 0,
    'LAST SCHEDULE': ({ status }) => formatAge(status?.lastScheduleTime),
  },
  wideColumns: { IMAGES: ({ spec }) => formatImages(spec?.jobTemplate?.spec?.template) },
});

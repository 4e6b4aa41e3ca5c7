import type { CronJobSpec } from '../../../../gen/berth/v1/workload_pb.ts';
import { cronJobHealth } from '../../../model/health/workload-health.ts';
import { formatAge, formatImages } from '../../../model/resources/cells.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { checkLabelsAndAnnotations, nameForms } from '../../admission/names.ts';
import { checkSchedule, checkTimeZone } from '../../admission/schedules.ts';
import { checkChoice, checkRange, isPresent } from '../../admission/values.ts';
import { admitJobSpec } from '../../admission/workloads.ts';
import { defineKind, TENANTS_WRITE } from '../definition.ts';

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

import type { Job } from '../../../../gen/berth/v1/workload_pb.ts';
import { formatDuration } from '../../../basics/text/duration.ts';
import { jobHealth } from '../../../model/health/workload-health.ts';
import { formatImages } from '../../../model/resources/cells.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { endOf } from '../../../model/workloads/workload.ts';
import { nameForms } from '../../admission/names.ts';
import { admitJobSpec } from '../../admission/workloads.ts';
import { defineKind, TENANTS_WRITE } from '../definition.ts';

function jobDuration(job: Job): string | undefined {
  const end = job.status?.completionTime || endOf(job)?.lastTransitionTime;
  const start = job.status?.startTime;
  return start && formatDuration((end ? Date.parse(end) : Date.now()) - Date.parse(start));
}

export const jobDefinition = defineKind(kinds.Job, {
  nameForm: nameForms.job,
  admitSpec: admitJobSpec,
  immutable: ['spec.template', 'spec.completions', 'spec.completionMode'],
  roles: TENANTS_WRITE,
  health: jobHealth,
  columns: {
    STATUS: (job) => jobHealth(job).word,
    COMPLETIONS: ({ spec, status }) => `${status?.succeeded ?? 0}/${spec?.completions ?? 1}`,
    DURATION: jobDuration,
  },
  wideColumns: { IMAGES: ({ spec }) => formatImages(spec?.template) },
});

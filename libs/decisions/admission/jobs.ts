import type { JobSpec } from '../../../gen/berth/v1/workload_pb.ts';
import type { Field } from '../../model/resources/field.ts';
import { limits } from '../../model/resources/limits.ts';
import { admitTemplate } from './pod.ts';
import { checkChoice, checkRange } from './values.ts';

const DEFAULT_BACKOFF_LIMIT = 6;

export function admitJobSpec(spec: JobSpec, field: Field): void {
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
    field.at('completions').refuseMissing('is required when completionMode is Indexed');
  }
  admitTemplate(spec.template, field.at('template'), { restartPolicies: ['OnFailure', 'Never'] });
}

import { create } from '@bufbuild/protobuf';
import type { LabelSelector } from '../../../gen/berth/v1/meta_pb.ts';
import type { PodTemplateSpec } from '../../../gen/berth/v1/pod_pb.ts';
import type { JobSpec } from '../../../gen/berth/v1/workload_pb.ts';
import { type RollingUpdate, RollingUpdateSchema, type UpdateStrategy } from '../../../gen/berth/v1/workload_pb.ts';
import { quote } from '../../basics/text/wording.ts';
import type { Field } from '../../model/resources/field.ts';
import { limits } from '../../model/resources/limits.ts';
import { formatSelector, matchesSelector } from '../../model/resources/selectors.ts';
import { checkSelector } from './names.ts';
import { admitTemplate } from './pod.ts';
import { checkChoice, checkRange, checkShare, isPresent } from './values.ts';

const DEFAULT_HISTORY_LIMIT = 10;
const DEFAULT_BACKOFF_LIMIT = 6;

interface WorkloadSpec {
  selector?: LabelSelector;
  template?: PodTemplateSpec;
  minReadySeconds: number;
  revisionHistoryLimit?: number;
}

export function admitWorkload(spec: WorkloadSpec, field: Field, addedVolumeNames?: readonly string[]): void {
  const { selector, template } = spec;
  spec.revisionHistoryLimit ??= DEFAULT_HISTORY_LIMIT;
  checkRange(spec.revisionHistoryLimit, field.at('revisionHistoryLimit'), 0);
  checkRange(spec.minReadySeconds, field.at('minReadySeconds'), 0);
  admitTemplate(template, field.at('template'), { restartPolicies: ['Always'], addedVolumeNames });
  if (template?.spec?.activeDeadlineSeconds !== undefined) {
    field.at('template.spec.activeDeadlineSeconds').refuse('is allowed only in a Pod or a Job');
  }
  if (!isPresent(selector, field.at('selector'))) return;
  checkSelector(selector, field.at('selector'));
  const wanted = formatSelector(selector);
  if (wanted === '') field.at('selector').refuse('must name at least one label');
  else if (template && !matchesSelector(selector, template.metadata?.labels ?? {})) {
    field.at('template.metadata.labels').refuse(`do not match the selector, ${quote(wanted)}`);
  }
}

/** A manifest without a count leaves it to whoever scales the workload, such as an autoscaler. */
export function admitReplicas(
  spec: { replicas?: number },
  field: Field,
  before: { replicas?: number } | undefined,
): void {
  spec.replicas ??= before?.replicas ?? 1;
  checkRange(spec.replicas, field.at('replicas'), 0, limits.replicas);
}

/** Gives the bounds of a rolling update, or undefined for the other type of strategy. */
export function admitStrategy(
  strategy: UpdateStrategy,
  field: Field,
  defaults: { otherType: string; maxUnavailable: string; maxSurge: string },
): RollingUpdate | undefined {
  strategy.type ||= 'RollingUpdate';
  if (!checkChoice(strategy.type, field.at('type'), ['RollingUpdate', defaults.otherType])) return undefined;
  const bounds = field.at('rollingUpdate');
  if (strategy.type !== 'RollingUpdate') {
    if (strategy.rollingUpdate) bounds.refuse(`must be left out when the type is ${strategy.type}`);
    return undefined;
  }
  strategy.rollingUpdate ??= create(RollingUpdateSchema);
  const update = strategy.rollingUpdate;
  update.maxUnavailable ||= defaults.maxUnavailable;
  update.maxSurge ||= defaults.maxSurge;
  const unavailable = checkShare(update.maxUnavailable, bounds.at('maxUnavailable'));
  const surge = checkShare(update.maxSurge || '0', bounds.at('maxSurge'), { percentMax: Infinity });
  if (unavailable === 0 && surge === 0) {
    const remedy = defaults.maxSurge === '' ? 'raise it' : 'raise it or maxSurge';
    bounds.at('maxUnavailable').refuse(`is 0 with no surge, so an update could never move; ${remedy}`);
  }
  return update;
}

export function refuseDeploymentOptions(strategy: UpdateStrategy, field: Field): void {
  if (strategy.pauseAfterEachRound) field.at('pauseAfterEachRound').refuse('is allowed only in a Deployment');
  if (strategy.autoRevert) field.at('autoRevert').refuse('is allowed only in a Deployment');
}

export function refusePartition(update: RollingUpdate | undefined, field: Field): void {
  if (update?.partition) field.at('rollingUpdate.partition').refuse('is allowed only in a StatefulSet');
}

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

import { create, equals } from '@bufbuild/protobuf';
import { type LabelSelector, LabelSelectorSchema } from '../../../gen/berth/v1/meta_pb.ts';
import { type PodTemplateSpec, PodTemplateSpecSchema } from '../../../gen/berth/v1/pod_pb.ts';
import {
  type DaemonSet,
  type Deployment,
  type DeploymentSpec,
  type RollingUpdate,
  RollingUpdateSchema,
  type StatefulSet,
  type UpdateStrategy,
  UpdateStrategySchema,
} from '../../../gen/berth/v1/workload_pb.ts';
import { quote } from '../../basics/text/wording.ts';
import type { Field } from '../../model/resources/field.ts';
import { limits } from '../../model/resources/limits.ts';
import { formatSelector, matchesSelector } from '../../model/resources/selectors.ts';
import { RESTARTED_ANNOTATION } from '../../model/workloads/revert.ts';
import type { RollingWorkload } from '../../model/workloads/workload.ts';
import { admitSetClaims } from './claims.ts';
import { checkOptionalName, checkSelector, nameForms } from './names.ts';
import { admitTemplate } from './pod.ts';
import { checkChoice, checkRange, checkShare, checkUnchanged, IMMUTABLE, isPresent } from './values.ts';

const DEFAULT_HISTORY_LIMIT = 10;
const DEFAULT_PROGRESS_DEADLINE_SECONDS = 600;

interface WorkloadSpec {
  selector?: LabelSelector;
  template?: PodTemplateSpec;
  minReadySeconds: number;
  revisionHistoryLimit?: number;
}

function admitWorkload(
  spec: WorkloadSpec,
  field: Field,
  { before, addedVolumeNames }: { before: WorkloadSpec | undefined; addedVolumeNames?: readonly string[] },
): void {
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
  checkUnchanged(LabelSelectorSchema, [selector, before?.selector], field.at('selector'));
  const wanted = formatSelector(selector);
  if (wanted === '') field.at('selector').refuse('must name at least one label');
  else if (template && !matchesSelector(selector, template.metadata?.labels ?? {})) {
    field.at('template.metadata.labels').refuse(`do not match the selector, ${quote(wanted)}`);
  }
}

/**
 * A manifest on disk knows nothing of `rollout restart`, and applying it must not restart the pods a second time.
 * An edited copy of the stored object, which has a resourceVersion, means what it leaves out.
 */
function keepRestartMark({ metadata, spec }: RollingWorkload, existing: RollingWorkload | undefined): void {
  const mark = existing?.spec?.template?.metadata?.annotations[RESTARTED_ANNOTATION];
  const annotations = spec?.template?.metadata?.annotations;
  if (mark !== undefined && annotations && !metadata?.resourceVersion) annotations[RESTARTED_ANNOTATION] ??= mark;
}

/** A manifest without a count leaves it to whoever scales the workload, such as an autoscaler. */
function admitReplicas(spec: { replicas?: number }, field: Field, before: { replicas?: number } | undefined): void {
  spec.replicas ??= before?.replicas ?? 1;
  checkRange(spec.replicas, field.at('replicas'), 0, limits.replicas);
}

/** Gives the bounds of a rolling update, or undefined for the other type of strategy. */
function admitStrategy(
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

function refuseDeploymentOptions(strategy: UpdateStrategy, field: Field): void {
  if (strategy.pauseAfterEachRound) field.at('pauseAfterEachRound').refuse('is allowed only in a Deployment');
  if (strategy.autoRevert) field.at('autoRevert').refuse('is allowed only in a Deployment');
}

function refusePartition(update: RollingUpdate | undefined, field: Field): void {
  if (update?.partition) field.at('rollingUpdate.partition').refuse('is allowed only in a StatefulSet');
}

/** A percentage of unavailable pods rounds down, which can leave an update without a first step. */
function checkRounding(spec: DeploymentSpec, field: Field, before: DeploymentSpec | undefined): void {
  const { replicas = 0, template } = spec;
  const { maxSurge = '', maxUnavailable = '' } = spec.strategy?.rollingUpdate ?? {};
  const share = maxUnavailable.endsWith('%') ? (Number.parseInt(maxUnavailable, 10) * replicas) / 100 : 0;
  if (Number.parseInt(maxSurge, 10) !== 0 || !(share > 0 && share < 1)) return;
  const conflict = `${maxUnavailable} of ${replicas} rounds down to 0 and maxSurge is 0`;
  const message = `${conflict}, so an update could never move; set one of them to 1`;
  const bound = field.at('strategy.rollingUpdate.maxUnavailable');
  if (template && before?.template && !equals(PodTemplateSpecSchema, template, before.template)) bound.refuse(message);
  else bound.warn(message);
}

export function admitDeployment(workload: Deployment, root: Field, existing: Deployment | undefined): void {
  const { spec } = workload;
  keepRestartMark(workload, existing);
  const field = root.at('spec');
  if (!isPresent(spec, field)) return;
  admitWorkload(spec, field, { before: existing?.spec });
  admitReplicas(spec, field, existing?.spec);
  spec.progressDeadlineSeconds ??= DEFAULT_PROGRESS_DEADLINE_SECONDS;
  if (spec.progressDeadlineSeconds <= spec.minReadySeconds) {
    field.at('progressDeadlineSeconds').refuse(`must be more than minReadySeconds, ${spec.minReadySeconds}`);
  }
  spec.strategy ??= create(UpdateStrategySchema);
  spec.strategy.autoRevert ??= true;
  const defaults = { otherType: 'Recreate', maxUnavailable: '25%', maxSurge: '25%' };
  refusePartition(admitStrategy(spec.strategy, field.at('strategy'), defaults), field.at('strategy'));
  checkRounding(spec, field, existing?.spec);
}

export function admitStatefulSet(workload: StatefulSet, root: Field, existing: StatefulSet | undefined): void {
  const { spec } = workload;
  keepRestartMark(workload, existing);
  const field = root.at('spec');
  if (!isPresent(spec, field)) return;
  const addedVolumeNames = admitSetClaims(spec, field, existing?.spec);
  admitWorkload(spec, field, { before: existing?.spec, addedVolumeNames });
  admitReplicas(spec, field, existing?.spec);
  checkOptionalName(spec.serviceName, field.at('serviceName'), nameForms.label);
  spec.podManagementPolicy ||= 'OrderedReady';
  checkChoice(spec.podManagementPolicy, field.at('podManagementPolicy'), ['OrderedReady', 'Parallel']);
  for (const name of ['serviceName', 'podManagementPolicy'] as const) {
    if (existing?.spec && existing.spec[name] !== spec[name]) field.at(name).refuse(IMMUTABLE);
  }
  spec.updateStrategy ??= create(UpdateStrategySchema);
  const strategy = field.at('updateStrategy');
  const defaults = { otherType: 'OnDelete', maxUnavailable: '1', maxSurge: '' };
  const update = admitStrategy(spec.updateStrategy, strategy, defaults);
  refuseDeploymentOptions(spec.updateStrategy, strategy);
  checkRange(update?.partition, strategy.at('rollingUpdate.partition'), 0);
  if (update?.maxSurge) strategy.at('rollingUpdate.maxSurge').refuse('is not allowed: a replica never runs twice');
}

export function admitDaemonSet(workload: DaemonSet, root: Field, existing: DaemonSet | undefined): void {
  const { spec } = workload;
  keepRestartMark(workload, existing);
  const field = root.at('spec');
  if (!isPresent(spec, field)) return;
  admitWorkload(spec, field, { before: existing?.spec });
  spec.updateStrategy ??= create(UpdateStrategySchema);
  const strategy = field.at('updateStrategy');
  const defaults = { otherType: 'OnDelete', maxUnavailable: '1', maxSurge: '0' };
  refusePartition(admitStrategy(spec.updateStrategy, strategy, defaults), strategy);
  refuseDeploymentOptions(spec.updateStrategy, strategy);
}

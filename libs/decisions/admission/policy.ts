import { create } from '@bufbuild/protobuf';
import type { PodDisruptionBudget } from '../../../gen/berth/v1/scheduling_pb.ts';
import { type HorizontalPodAutoscaler, type MetricSpec, MetricSpecSchema } from '../../../gen/berth/v1/workload_pb.ts';
import type { Field } from '../../model/resources/field.ts';
import { limits } from '../../model/resources/limits.ts';
import { checkName, checkSelector, nameForms } from './names.ts';
import { checkChoice, checkOptionalChoice, checkQuantity, checkRange, checkShare, isPresent } from './values.ts';

const DEFAULT_CPU_PERCENT = 80;
const STABILIZATION_MAX_SECONDS = 3600;

export function cpuMetric(averageUtilization: number): MetricSpec {
  const target = { type: 'Utilization', averageUtilization };
  return create(MetricSpecSchema, { type: 'Resource', resource: { name: 'cpu', target } });
}

function checkMetric({ type, resource }: MetricSpec, field: Field): void {
  if (!checkChoice(type, field.at('type'), ['Resource']) || !isPresent(resource, field.at('resource'))) return;
  checkChoice(resource.name, field.at('resource.name'), ['cpu']);
  const { target } = resource;
  const goal = field.at('resource.target');
  if (!isPresent(target, goal) || !checkChoice(target.type, goal.at('type'), ['Utilization', 'AverageValue'])) return;
  if (target.type === 'Utilization') checkRange(target.averageUtilization ?? 0, goal.at('averageUtilization'), 1);
  else if (checkQuantity('cpu', target.averageValue, goal.at('averageValue')) === 0) {
    goal.at('averageValue').refuse('must be more than 0');
  }
}

export function admitAutoscaler({ spec }: HorizontalPodAutoscaler, root: Field): void {
  const field = root.at('spec');
  if (!isPresent(spec, field)) return;
  spec.minReplicas ??= 1;
  if (spec.metrics.length === 0) spec.metrics.push(cpuMetric(DEFAULT_CPU_PERCENT));
  if (isPresent(spec.scaleTargetRef, field.at('scaleTargetRef'))) {
    checkChoice(spec.scaleTargetRef.kind, field.at('scaleTargetRef.kind'), ['Deployment', 'StatefulSet']);
    checkName(spec.scaleTargetRef.name, field.at('scaleTargetRef.name'), nameForms.subdomain);
  }
  checkRange(spec.minReplicas, field.at('minReplicas'), 1);
  checkRange(spec.maxReplicas, field.at('maxReplicas'), spec.minReplicas, limits.replicas);
  field.each('metrics', spec.metrics, checkMetric);
  for (const direction of ['scaleUp', 'scaleDown'] as const) {
    const window = field.at('behavior').at(direction).at('stabilizationWindowSeconds');
    checkRange(spec.behavior?.[direction]?.stabilizationWindowSeconds, window, 0, STABILIZATION_MAX_SECONDS);
  }
}

export function admitDisruptionBudget({ spec }: PodDisruptionBudget, root: Field): void {
  const field = root.at('spec');
  if (!isPresent(spec, field)) return;
  checkSelector(spec.selector, field.at('selector'));
  if (spec.selector === undefined) field.at('selector').warn('is missing, so the budget protects no pod');
  if (spec.minAvailable !== '' && spec.maxUnavailable !== '') {
    field.refuse('has minAvailable and maxUnavailable, but may have only one');
  }
  for (const name of ['minAvailable', 'maxUnavailable'] as const) {
    if (spec[name] !== '') checkShare(spec[name], field.at(name));
  }
  const policy = field.at('unhealthyPodEvictionPolicy');
  checkOptionalChoice(spec.unhealthyPodEvictionPolicy, policy, ['IfHealthyBudget', 'AlwaysAllow']);
}

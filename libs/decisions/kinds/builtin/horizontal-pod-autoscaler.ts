import { create } from '@bufbuild/protobuf';
import type { AutoscalerSpec, HorizontalPodAutoscaler, MetricSpec } from '../../../../gen/berth/v1/workload_pb.ts';
import { MetricSpecSchema } from '../../../../gen/berth/v1/workload_pb.ts';
import { autoscalerHealth } from '../../../model/health/workload-health.ts';
import { formatList, referenceTo } from '../../../model/resources/cells.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { limits } from '../../../model/resources/limits.ts';
import { checkName, nameForms } from '../../admission/names.ts';
import { checkChoice, checkQuantity, checkRange, isPresent } from '../../admission/values.ts';
import { defineKind } from '../definition.ts';

const DEFAULT_CPU_PERCENT = 80;
const STABILIZATION_MAX_SECONDS = 3600;

function cpuMetric(averageUtilization: number): MetricSpec {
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

function admitAutoscaler(spec: AutoscalerSpec, field: Field): void {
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

function autoscalerTargets({ spec, status }: HorizontalPodAutoscaler): string {
  const percent = status?.currentCpuUtilizationPercentage;
  const targets = spec?.metrics.map(({ resource }) => {
    const { averageValue, averageUtilization } = resource?.target ?? {};
    return `cpu: ${averageValue || `${percent === undefined ? '<unknown>' : `${percent}%`}/${averageUtilization}%`}`;
  });
  return formatList(targets);
}

export const horizontalPodAutoscalerDefinition = defineKind(kinds.HorizontalPodAutoscaler, {
  admitSpec: admitAutoscaler,
  roles: { read: 'view', write: 'autoscale-allow' },
  health: autoscalerHealth,
  columns: {
    REFERENCE: ({ spec }) => spec?.scaleTargetRef && referenceTo(spec.scaleTargetRef.kind, spec.scaleTargetRef.name),
    TARGETS: autoscalerTargets,
    MINPODS: ({ spec }) => spec?.minReplicas,
    MAXPODS: ({ spec }) => spec?.maxReplicas,
    REPLICAS: ({ status }) => status?.currentReplicas ?? 0,
  },
});

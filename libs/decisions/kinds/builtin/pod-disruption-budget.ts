import type { PodDisruptionBudgetSpec } from '../../../../gen/berth/v1/scheduling_pb.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { formatSelector } from '../../../model/resources/selectors.ts';
import { checkSelector } from '../../admission/names.ts';
import { checkOptionalChoice, checkShare } from '../../admission/values.ts';
import { defineKind } from '../definition.ts';

function admitDisruptionBudget(spec: PodDisruptionBudgetSpec, field: Field): void {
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

export const podDisruptionBudgetDefinition = defineKind(kinds.PodDisruptionBudget, {
  admitSpec: admitDisruptionBudget,
  columns: {
    'MIN AVAILABLE': ({ spec }) => spec?.minAvailable,
    'MAX UNAVAILABLE': ({ spec }) => spec?.maxUnavailable,
    'ALLOWED DISRUPTIONS': ({ status }) => status?.disruptionsAllowed ?? 0,
  },
  wideColumns: { SELECTOR: ({ spec }) => spec?.selector && formatSelector(spec.selector) },
});

import type { PodDisruptionBudgetSpec } from '../../../gen/berth/v1/scheduling_pb.ts';
import { resolveCount } from './bounds.ts';

/** How many of the `expected` pods a budget wants ready. Percentages round up, as in Kubernetes. */
export function desiredHealthy(spec: PodDisruptionBudgetSpec | undefined, expected: number): number {
  if (spec?.maxUnavailable) return Math.max(0, expected - resolveCount(spec.maxUnavailable, expected, Math.ceil));
  return resolveCount(spec?.minAvailable || '0', expected, Math.ceil);
}

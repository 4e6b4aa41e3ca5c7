import type { PodDisruptionBudget } from '../../gen/berth/v1/scheduling_pb.ts';
import { metaOf } from '../resources/metadata.ts';
import { matchesSelector } from '../resources/selectors.ts';
import { resolveCount } from '../workloads/bounds.ts';
import { selectorId } from './affinity-terms.ts';
import type { Fleet } from './fleet.ts';
import { anchorsOf } from './label-index.ts';
import type { PlacementPod } from './pod.ts';

function covers(budget: PodDisruptionBudget, pod: PlacementPod): boolean {
  return metaOf(budget).namespace === pod.namespace && matchesSelector(budget.spec?.selector, pod.labels);
}

/**
 * Healthy pods beyond those the budget needs; negative when it is already broken. They are counted here, since the
 * budget's status lags behind the victims chosen a moment ago.
 */
function spareOf(fleet: Fleet, budget: PodDisruptionBudget): number {
  const { selector, minAvailable = '', maxUnavailable = '' } = budget.spec ?? {};
  const count = (which: string, test: (pod: PlacementPod) => boolean): number =>
    fleet.census.tally({
      id: `${which} of ${selectorId(selector)} in ${metaOf(budget).namespace}`,
      anchors: anchorsOf(selector),
      matches: (pod) => test(pod) && covers(budget, pod),
    }).total;
  const healthy = count('healthy', (pod) => pod.ready && !pod.terminating);
  const expected = Math.max(
    count('all', () => true),
    budget.status?.expectedPods ?? 0,
  );
  if (maxUnavailable !== '') return healthy - expected + resolveCount(maxUnavailable, expected, Math.ceil);
  return healthy - resolveCount(minAvailable || '0', expected, Math.ceil);
}

/** What the disruption budgets allow at one moment. */
export interface Allowance {
  /** Whether stopping the pod would use up some budget. */
  guards(pod: PlacementPod): boolean;
  permits(victims: readonly PlacementPod[]): boolean;
}

export function allowanceOf(fleet: Fleet): Allowance {
  const spares = [...fleet.budgets.values()].map((budget) => ({ budget, spare: spareOf(fleet, budget) }));
  return {
    guards: (pod) => spares.some(({ budget }) => covers(budget, pod)),
    permits: (victims) =>
      spares.every(({ budget, spare }) => {
        const covered = victims.filter((pod) => covers(budget, pod));
        const healthy = covered.filter((pod) => pod.ready).length;
        const isFree = healthy === 0 && budget.spec?.unhealthyPodEvictionPolicy === 'AlwaysAllow';
        return covered.length === 0 || isFree || healthy <= spare;
      }),
  };
}

import type { PodDisruptionBudget } from '../../../../gen/berth/v1/scheduling_pb.ts';
import { addTo } from '../../../basics/collections/maps.ts';
import { metaOf } from '../../../model/resources/metadata.ts';
import { anchorsOf } from '../../../model/resources/selector-index.ts';
import { matchesSelector } from '../../../model/resources/selectors.ts';
import { resolveCount } from '../../../model/workloads/bounds.ts';
import type { PlacementPod } from '../pod.ts';
import { selectorId } from '../state/affinity-terms.ts';
import type { ClusterState } from '../state/cluster-state.ts';

function covers(budget: PodDisruptionBudget, pod: PlacementPod): boolean {
  return metaOf(budget).namespace === pod.namespace && matchesSelector(budget.spec?.selector, pod.labels);
}

/**
 * How many healthy pods the budget has beyond those it needs; negative when it is already broken. The pods are counted
 * here because the budget's status does not yet show the victims that were chosen a moment ago.
 */
function spareOf(state: ClusterState, budget: PodDisruptionBudget): number {
  const { selector, minAvailable = '', maxUnavailable = '' } = budget.spec ?? {};
  const count = (which: string, test: (pod: PlacementPod) => boolean): number =>
    state.podCounters.counter({
      id: `${which} of ${selectorId(selector)} in ${metaOf(budget).namespace}`,
      anchors: anchorsOf(selector),
      matches: (pod) => test(pod) && covers(budget, pod),
    }).total;
  const healthy = count('healthy', (pod) => pod.ready && !pod.terminating);
  const present = count('all', () => true);
  const expected = Math.max(present, budget.status?.expectedPods ?? 0);
  if (maxUnavailable !== '') return healthy - expected + resolveCount(maxUnavailable, expected, Math.ceil);
  return healthy - resolveCount(minAvailable || '0', expected, Math.ceil);
}

/** Takes pods in the order in which they would be stopped, and returns those that a budget forbids stopping. */
export type BudgetCheck = (pods: readonly PlacementPod[]) => Set<PlacementPod>;

/** A check against the disruption budgets as they stand now. */
export function budgetCheckOf(state: ClusterState): BudgetCheck {
  const spares = [...state.budgets.values()].map((budget) => ({ budget, spare: spareOf(state, budget) }));
  return (pods) => {
    const spent = new Map<PodDisruptionBudget, number>();
    const forbidden = new Set<PlacementPod>();
    for (const pod of pods) {
      const covering = spares.filter(({ budget }) => covers(budget, pod));
      // Stopping an unready pod spends no budget. It needs the budget to be met, unless the policy is AlwaysAllow.
      const isAllowed = covering.every(({ budget, spare }) =>
        pod.ready
          ? (spent.get(budget) ?? 0) < spare
          : spare >= 0 || budget.spec?.unhealthyPodEvictionPolicy === 'AlwaysAllow',
      );
      if (!isAllowed) forbidden.add(pod);
      else if (pod.ready) for (const { budget } of covering) addTo(spent, budget, 1);
    }
    return forbidden;
  };
}

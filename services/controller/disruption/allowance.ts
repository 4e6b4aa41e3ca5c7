import type { PodDisruptionBudget, PodDisruptionBudgetStatus } from '../../../gen/berth/v1/scheduling_pb.ts';
import { isTerminating, type PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { metaOf } from '../../../libs/model/resources/metadata.ts';
import { type Budgets, isHealthy } from './budget-controller.ts';

/** Charges an eviction to every budget that covers the pod. If one refuses, charges none and returns the reason. */
export type ChargeBudgets = (pod: PodRecord) => string | undefined;

/** For one batch of evictions. Each budget is counted once, and later charges see the earlier ones. */
export function createBudgetCharger(budgets: Budgets): ChargeBudgets {
  const statuses = new Map<PodDisruptionBudget, PodDisruptionBudgetStatus>();
  return (pod) => {
    if (isTerminating(pod) || pod.status?.phase !== 'Running') return undefined;
    const cost = isHealthy(pod) ? 1 : 0;
    const charged = budgets
      .covering(pod)
      .filter(({ spec }) => cost > 0 || spec?.unhealthyPodEvictionPolicy !== 'AlwaysAllow')
      .map((budget) => {
        const status = statuses.get(budget) ?? budgets.statusOf(budget);
        statuses.set(budget, status);
        return { name: metaOf(budget).name, status };
      });
    const short = charged.find(({ status }) => status.currentHealthy - cost < status.desiredHealthy);
    if (short) {
      const { desiredHealthy, currentHealthy } = short.status;
      return `the disruption budget ${short.name} needs ${desiredHealthy} ready and has ${currentHealthy}`;
    }
    for (const { status } of charged) status.currentHealthy -= cost;
    return undefined;
  };
}

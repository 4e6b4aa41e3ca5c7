import { asCondition, degraded, type Health, inPart, isWorse } from '../../../../libs/model/health/health.ts';
import { podHealth } from '../../../../libs/model/health/pod-health.ts';
import { PODS_HEALTHY } from '../../../../libs/model/health/workload-health.ts';
import { isCounted } from '../../../../libs/model/pods/pod-marks.ts';
import { isReady, isTerminating, type PodRecord, wholePod } from '../../../../libs/model/pods/pod-record.ts';
import { withCondition } from '../../../../libs/model/resources/metadata.ts';
import type { Workload } from '../../../../libs/model/workloads/workload.ts';
import { endOf } from '../../../../libs/model/workloads/workload.ts';
import type { ReconcileResult } from '../../reconcile/reconciler.ts';

/** A pod that is slow to start or stop becomes a fault without any change, so it is checked on a timer. */
const RECHECK_MS = 10_000;

/** Among equally unhealthy pods it takes the first by name, so that the result is stable. */
function worstPod(pods: readonly PodRecord[]): Health | undefined {
  const nowMs = Date.now();
  let worst: Health | undefined;
  let worstName = '';
  for (const pod of pods) {
    const { name } = pod.metadata;
    const health = podHealth(wholePod(pod), nowMs);
    if (isWorse(health, worst) || (health.state === worst?.state && name < worstName))
      [worst, worstName] = [health, name];
  }
  return worst && inPart(`pod ${worstName}`, worst);
}

/**
 * Adds a condition on the pods' health to a workload's next status, so that nobody has to read the pods to know it.
 * `nameHolders` are other owners' pods that have a name which the workload needs.
 */
export function withPodsHealth<Owner extends Workload>(
  result: ReconcileResult<Owner>,
  pods: readonly PodRecord[],
  nameHolders: readonly PodRecord[],
): ReconcileResult<Owner> {
  const { next } = result;
  if (next?.status === undefined) return result;
  const hasEnded = next.$typeName === 'berth.v1.Job' && endOf(next) !== undefined;
  const unsettled = hasEnded
    ? []
    : pods.filter((pod) => (!isReady(pod.status) || isTerminating(pod)) && !isCounted(pod));
  const nameHolder = nameHolders.find((pod) => !isTerminating(pod));
  const worst = nameHolder
    ? degraded(`a pod that is not its own has the name ${nameHolder.metadata.name}`)
    : worstPod([...unsettled, ...nameHolders]);
  const conditions = worst
    ? withCondition(next.status.conditions, asCondition(worst, PODS_HEALTHY))
    : next.status.conditions.filter(({ type }) => type !== PODS_HEALTHY);
  return {
    ...result,
    next: { ...next, status: { ...next.status, conditions } },
    requeueAfterMs: Math.min(result.requeueAfterMs ?? Infinity, unsettled.length > 0 ? RECHECK_MS : Infinity),
  };
}

import type { RolloutBounds } from './bounds.ts';
import { countOf, inRemovalOrder, type Replica } from './replica.ts';

/** With both bounds at 0, outdated pods are left for the operator to delete. */
export interface DaemonSetGoal extends RolloutBounds {
  readonly revision: string;
}

export interface DaemonSetPlan<Pod> {
  /** Node names. */
  readonly start: readonly string[];
  readonly stop: readonly Pod[];
}

/** The pods to start and stop now. `podsByNode` has every node that should run one. */
export function planDaemonSet<Pod extends Replica>(
  podsByNode: ReadonlyMap<string, readonly Pod[]>,
  goal: DaemonSetGoal,
): DaemonSetPlan<Pod> {
  const start: string[] = [];
  const stop: Pod[] = [];
  const rolling = goal.maxSurge + goal.maxUnavailable > 0;
  let surge = goal.maxSurge - countOf(podsByNode.values(), (pods) => pods.length > 1);
  let downtime = goal.maxUnavailable - countOf(podsByNode.values(), (pods) => !pods.some((pod) => pod.available));

  for (const [node, pods] of podsByNode) {
    const live = pods.filter((pod) => !pod.stopping);
    const [only] = live;
    if (pods.length === 0) start.push(node);
    else if (live.length > 1) {
      const updated = live.find((pod) => pod.revision === goal.revision);
      const others = inRemovalOrder(live.filter((pod) => pod !== updated));
      const covering = updated?.available ? undefined : others.at(-1);
      stop.push(...others.filter((pod) => pod !== covering || (updated && !pod.ready)));
    } else if (rolling && only && pods.length === 1 && only.revision !== goal.revision) {
      if (!only.ready) stop.push(only);
      else if (surge-- > 0) start.push(node);
      else if (downtime-- > 0) stop.push(only);
    }
  }
  return { start, stop };
}

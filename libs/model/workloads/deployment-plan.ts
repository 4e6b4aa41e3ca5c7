import type { RolloutBounds } from './bounds.ts';
import { countOf, inRemovalOrder, type Replica } from './replica.ts';

export interface DeploymentGoal extends RolloutBounds {
  readonly desired: number;
  /** The revision being rolled out. */
  readonly revision: string;
  /** How many pods should be on that revision: all, unless the update is paused or goes in rounds. */
  readonly updated: number;
  /** No new pod starts until every old one has exited. */
  readonly recreate: boolean;
}

export interface DeploymentPlan<Pod> {
  readonly startUpdated: number;
  /** Pods to start on the previous revision, so that a paused update keeps the desired number. */
  readonly startPrevious: number;
  readonly stop: readonly Pod[];
}

function surplus<Pod extends Replica>(pods: readonly Pod[], keep: number): Pod[] {
  return pods.length > keep ? inRemovalOrder(pods).slice(0, pods.length - Math.max(0, keep)) : [];
}

/** Those of the `due` pods that can stop now without leaving too few available. */
function stoppable<Pod extends Replica>(due: readonly Pod[], staying: readonly Pod[], goal: DeploymentGoal): Pod[] {
  const needed = goal.desired - goal.maxUnavailable;
  let spareAvailable = countOf(staying, (pod) => pod.available) - needed;
  // An old pod that is not ready may yet recover, so it too is kept until a new one is available.
  let spare = countOf(staying, (pod) => pod.available || pod.revision !== goal.revision) - needed;
  return due.filter((pod) => {
    if (spare <= 0 || (pod.available && spareAvailable <= 0)) return false;
    spare--;
    if (pod.available) spareAvailable--;
    return true;
  });
}

/**
 * The pods to start and stop now. While two revisions exist, the pods, those still stopping included, never number more
 * than desired + maxSurge, and no available pod is stopped that would leave fewer than desired - maxUnavailable. Pods
 * that are `leaving` count towards neither bound.
 */
export function planDeployment<Pod extends Replica>(pods: readonly Pod[], goal: DeploymentGoal): DeploymentPlan<Pod> {
  const isOld = (pod: Pod): boolean => pod.revision !== goal.revision;
  const staying = pods.filter((pod) => !pod.stopping && !pod.leaving);
  const old = staying.filter(isOld);
  const updated = staying.filter((pod) => !isOld(pod));
  const updating = pods.some(isOld);
  if (goal.recreate && updating && goal.updated === goal.desired) {
    return { startUpdated: 0, startPrevious: 0, stop: pods.filter((pod) => isOld(pod) && !pod.stopping) };
  }

  const total = goal.desired + goal.maxSurge;
  const stopOld = stoppable(surplus(old, goal.desired - goal.updated), staying, goal);
  const stopUpdated = surplus(updated, goal.desired);
  // Scaling down during an update can leave too many pods. New pods that are not yet available go first.
  const overflow = staying.length - stopOld.length - stopUpdated.length - total;
  const unproven = overflow > 0 ? inRemovalOrder(updated).slice(stopUpdated.length) : [];
  const stop = [...stopOld, ...stopUpdated, ...unproven.filter((pod) => !pod.available).slice(0, overflow)];

  const counted = updating ? countOf(pods, (pod) => pod.stopping || !pod.leaving) : staying.length;
  const headroom = Math.max(0, total - counted);
  const startUpdated = Math.min(headroom, Math.max(0, goal.updated - updated.length));
  const missing = goal.desired - Math.max(goal.updated, updated.length) - old.length;
  return { startUpdated, startPrevious: Math.min(headroom - startUpdated, Math.max(0, missing)), stop };
}

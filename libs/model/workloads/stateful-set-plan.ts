import { ordinalOf } from './new-pod.ts';
import { countOf, type Replica } from './replica.ts';

export interface StatefulSetGoal {
  readonly desired: number;
  /** The revision being rolled out, and the last one that was rolled out whole. */
  readonly revision: string;
  readonly currentRevision: string;
  /** A pod starts only when those before it are available, and stops only when those after it have exited. */
  readonly ordered: boolean;
  /** Pods below this ordinal stay on the current revision. */
  readonly partition: number;
  /** At 0, outdated pods are left for the operator to delete. */
  readonly maxUnavailable: number;
}

export interface StatefulSetPlan<Pod> {
  readonly start: readonly { readonly index: number; readonly revision: string }[];
  readonly stop: readonly Pod[];
}

function revisionFor(index: number, goal: StatefulSetGoal): string {
  return index < goal.partition ? goal.currentRevision : goal.revision;
}

/** `slots` holds the pod of each desired ordinal, if it has one. Updates go from the highest ordinal down. */
function outdatedToStop<Pod extends Replica>(slots: readonly (Pod | undefined)[], goal: StatefulSetGoal): Pod[] {
  if (goal.maxUnavailable === 0) return [];
  const outdated = slots
    .slice(goal.partition)
    .flatMap((pod) => (pod && pod.revision !== goal.revision && !pod.stopping ? [pod] : []))
    .reverse();
  // Stopping an unready pod costs nothing, and waiting for it would keep a fixed template from ever reaching it.
  const broken = outdated.filter((pod) => !pod.ready && !pod.unreachable);
  const abandoned = broken.filter((pod) => pod.revision !== goal.currentRevision);
  if (abandoned.length > 0) return abandoned;
  // A broken pod on the current revision may recover, so it is replaced only while the updated pods are available.
  const unproven = countOf(
    slots,
    (pod) => !!pod && (pod.stopping || (pod.revision === goal.revision && !pod.available)),
  );
  const missing = slots.indexOf(undefined);
  const starting = missing >= 0 && (!goal.ordered || slots.slice(0, missing).every((pod) => pod?.available));
  if (broken.length > 0) return starting ? [] : broken.slice(0, Math.max(0, goal.maxUnavailable - unproven));
  const unavailable = countOf(slots, (pod) => !pod?.available);
  return outdated.slice(0, Math.max(0, goal.maxUnavailable - unavailable));
}

/** The pods to start and stop now. An ordinal is started only when no pod has it, so a replica never runs twice. */
export function planStatefulSet<Pod extends Replica>(
  pods: readonly Pod[],
  goal: StatefulSetGoal,
): StatefulSetPlan<Pod> {
  const byOrdinal = new Map(pods.map((pod) => [ordinalOf(pod.name), pod]));
  const slots = Array.from({ length: goal.desired }, (_, index) => byOrdinal.get(index));
  const condemned = [...byOrdinal]
    .filter(([ordinal]) => ordinal >= goal.desired)
    .sort(([left], [right]) => right - left)
    .map(([, pod]) => pod);

  const start: { index: number; revision: string }[] = [];
  for (const [index, pod] of slots.entries()) {
    if (pod === undefined) start.push({ index, revision: revisionFor(index, goal) });
    if (goal.ordered && !pod?.available) break;
  }

  const settled = slots.every((pod) => pod?.available);
  const next = goal.ordered ? condemned.slice(0, 1).filter((pod) => settled || !pod.ready) : condemned;
  // In an ordered set a scale-down comes before an update, unless it waits for pods that only the update can repair.
  const updates = goal.ordered && condemned.length > 0 && settled ? [] : outdatedToStop(slots, goal);
  return { start, stop: [...next.filter((pod) => !pod.stopping), ...updates] };
}

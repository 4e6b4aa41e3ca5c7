import type { RollingWorkload } from './workload.ts';

/** How far an update may stray from the desired number of pods. */
export interface RolloutBounds {
  readonly maxSurge: number;
  readonly maxUnavailable: number;
}

/** Reads "3" or "25%" of `total`. */
export function resolveCount(text: string, total: number, round: (value: number) => number): number {
  return text.endsWith('%') ? round((Number(text.slice(0, -1)) * total) / 100) : Number(text);
}

/** With Kubernetes' defaults and rounding. Both bounds can come to 0, and then an update cannot begin. */
function statedBounds(workload: RollingWorkload, desired: number): RolloutBounds {
  if (workload.$typeName === 'berth.v1.Deployment') {
    const given = workload.spec?.strategy?.rollingUpdate;
    return {
      maxSurge: resolveCount(given?.maxSurge || '25%', desired, Math.ceil),
      maxUnavailable: resolveCount(given?.maxUnavailable || '25%', desired, Math.floor),
    };
  }
  const given = workload.spec?.updateStrategy?.rollingUpdate;
  const unavailable = given?.maxUnavailable || '1';
  if (workload.$typeName === 'berth.v1.StatefulSet') {
    return { maxSurge: 0, maxUnavailable: Math.max(1, resolveCount(unavailable, desired, Math.floor)) };
  }
  return {
    maxSurge: resolveCount(given?.maxSurge || '0', desired, Math.ceil),
    maxUnavailable: resolveCount(unavailable, desired, Math.ceil),
  };
}

/** A pod that can write to a claim stops before its replacement starts, whatever surge the workload allows. */
export function boundsOf(workload: RollingWorkload, desired: number): RolloutBounds {
  const bounds = statedBounds(workload, desired);
  const volumes = workload.spec?.template?.spec?.volumes ?? [];
  const writes = volumes.some(({ persistentVolumeClaim }) => persistentVolumeClaim?.readOnly === false);
  return writes ? { maxSurge: 0, maxUnavailable: Math.max(1, bounds.maxUnavailable) } : bounds;
}

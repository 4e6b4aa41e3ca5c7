import type { ContainerStatus } from '../../gen/berth/v1/container_pb.ts';
import type { PodStatus } from '../../gen/berth/v1/pod_pb.ts';
import type { Notice } from '../../libs/events/recorder.ts';
import type { PodRecord } from '../../libs/pods/pod-record.ts';

/** Waits that are part of every start. */
const ROUTINE_WAITS = new Set(['', 'ContainerCreating', 'PodInitializing', 'Pulling']);

function containersOf(status: PodStatus | undefined): ContainerStatus[] {
  return status ? [...status.initContainerStatuses, ...status.containerStatuses] : [];
}

/** The warnings that a pod's next status calls for. A pod that simply starts gets none: a burst would drown the rest. */
export function noticesOf(pod: PodRecord, next: PodStatus): Notice[] {
  const warnings: [reason: string, message: string][] = [];
  for (const { name, state, lastState, restartCount } of containersOf(next)) {
    const before = containersOf(pod.status).find((container) => container.name === name);
    const exit = lastState?.terminated;
    if (exit && restartCount > (before?.restartCount ?? 0)) {
      const cause = [exit.reason, exit.message].filter(Boolean).join(': ');
      warnings.push([
        'Restarted',
        `Container ${name} was restarted after exit code ${exit.exitCode ?? 'unknown'} (${cause})`,
      ]);
    }
    const wait = state?.waiting;
    if (wait && !ROUTINE_WAITS.has(wait.reason) && wait.reason !== before?.state?.waiting?.reason) {
      warnings.push([wait.reason, `Container ${name}: ${wait.message}`]);
    }
  }
  if (next.phase === 'Failed') warnings.push([next.reason || 'Failed', next.message || 'The pod failed']);
  return warnings.map(([reason, message]) => ({
    about: { kind: 'Pod', ...pod.metadata },
    type: 'Warning',
    reason,
    message,
  }));
}

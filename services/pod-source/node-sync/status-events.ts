import type { ContainerStatus, ContainerTerminated } from '../../../gen/berth/v1/container_pb.ts';
import type { PodStatus } from '../../../gen/berth/v1/pod_pb.ts';
import type { PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { ROUTINE_WAITS } from '../../../libs/model/pods/pod-state.ts';
import type { NewEvent } from '../../../libs/model/resources/event-recorder.ts';
import { podWarning } from '../origins/store/pod-writer.ts';

function describeExit({ exitCode, reason, message }: ContainerTerminated): string {
  return `exit code ${exitCode ?? 'unknown'} (${[reason, message].filter(Boolean).join(': ')})`;
}

function containersOf(status: PodStatus | undefined): ContainerStatus[] {
  return status ? [...status.initContainerStatuses, ...status.containerStatuses] : [];
}

function causeOfFailure(status: PodStatus): string {
  for (const { name, state } of containersOf(status)) {
    const exit = state?.terminated;
    if (exit === undefined || exit.exitCode === 0) continue;
    return `Container ${name} ended with ${describeExit(exit)}`;
  }
  return 'The pod failed';
}

/** The warnings for a pod's next status. A pod that simply starts gets no event, or a burst would drown the rest. */
export function eventsOf(pod: PodRecord, next: PodStatus): NewEvent[] {
  const warnings: [reason: string, message: string][] = [];
  const earlier = new Map(containersOf(pod.status).map((container) => [container.name, container]));
  for (const { name, state, lastState, restartCount } of containersOf(next)) {
    const before = earlier.get(name);
    const exit = lastState?.terminated;
    if (exit && restartCount > (before?.restartCount ?? 0)) {
      warnings.push(['Restarted', `Container ${name} was restarted after ${describeExit(exit)}`]);
    }
    const wait = state?.waiting;
    if (wait && !ROUTINE_WAITS.has(wait.reason) && wait.reason !== before?.state?.waiting?.reason) {
      warnings.push([wait.reason, `Container ${name}: ${wait.message}`]);
    }
  }
  if (next.phase === 'Failed') warnings.push([next.reason || 'Failed', next.message || causeOfFailure(next)]);
  return warnings.map(([reason, message]) => podWarning(pod, reason, message));
}

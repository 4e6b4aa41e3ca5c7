import type { ContainerStatus } from '../../../gen/berth/v1/container_pb.ts';
import type { Pod, PodStatus } from '../../../gen/berth/v1/pod_pb.ts';
import { findCondition, metaOf } from '../resources/metadata.ts';
import { NODE_UNREACHABLE } from './pod-marks.ts';

/** The reasons for a container's wait that are part of every start. */
export const ROUTINE_WAITS: ReadonlySet<string> = new Set(['', 'ContainerCreating', 'PodInitializing', 'Pulling']);

function reasonOf({ state }: ContainerStatus): string | undefined {
  if (state?.terminated === undefined) return state?.waiting?.reason || undefined;
  return state.terminated.reason || (state.terminated.exitCode === 0 ? 'Completed' : 'Error');
}

/** Init containers come first. */
export function containerStatusesOf(status: PodStatus | undefined): ContainerStatus[] {
  return [...(status?.initContainerStatuses ?? []), ...(status?.containerStatuses ?? [])];
}

function sidecarNames({ spec }: Pod): Set<string> {
  return new Set(
    spec?.initContainers.filter(({ restartPolicy }) => restartPolicy === 'Always').map(({ name }) => name),
  );
}

export function isPodReady({ status }: Pod): boolean {
  return findCondition(status?.conditions, 'Ready')?.status === 'True';
}

/** Whether the pod's node has gone silent. Its containers' last reported states may then be out of date. */
export function isUnreachable({ status }: Pod): boolean {
  return [status?.reason, findCondition(status?.conditions, 'Ready')?.reason].includes(NODE_UNREACHABLE);
}

/** Ready containers out of those that keep running: "1/2". */
export function readyCount(pod: Pod): string {
  const sidecars = sidecarNames(pod);
  const { containerStatuses = [], initContainerStatuses = [] } = pod.status ?? {};
  const running = [...containerStatuses, ...initContainerStatuses.filter(({ name }) => sidecars.has(name))];
  const ready = isUnreachable(pod) ? 0 : running.filter((container) => container.ready).length;
  return `${ready}/${(pod.spec?.containers.length ?? 0) + sidecars.size}`;
}

/** What kubectl's STATUS column would show. */
export function displayPodStatus(pod: Pod): string {
  const { phase = '', reason = '', containerStatuses = [], initContainerStatuses = [] } = pod.status ?? {};
  if (phase === 'Succeeded') return 'Completed';
  if (phase !== 'Failed' && metaOf(pod).deletionTimestamp !== '') return 'Terminating';
  if (reason !== '') return reason;
  if (isUnreachable(pod)) return NODE_UNREACHABLE;
  const sidecars = sidecarNames(pod);
  const index = initContainerStatuses.findIndex(({ name, started, state }) =>
    sidecars.has(name) ? !started && phase === 'Pending' : state?.terminated?.exitCode !== 0,
  );
  const initializing = initContainerStatuses[index];
  if (initializing) {
    const cause = reasonOf(initializing);
    return `Init:${cause && cause !== 'PodInitializing' ? cause : `${index}/${initContainerStatuses.length}`}`;
  }
  const cause = containerStatuses.map(reasonOf).find((each) => each !== undefined && each !== 'Completed');
  return cause ?? (pod.spec?.schedulingGates.length ? 'SchedulingGated' : phase || 'Pending');
}

function explainContainer({ name, state, lastState }: ContainerStatus): string | undefined {
  const exit = state?.terminated ?? lastState?.terminated;
  const { reason = '', message = '' } = state?.waiting ?? state?.terminated ?? {};
  if (state?.running || state?.terminated?.exitCode === 0 || (exit === undefined && message === '')) return undefined;
  const code = exit?.exitCode === undefined ? '' : ` (exit code ${exit.exitCode})`;
  return `container ${name}: ${[reason, message || exit?.message].filter(Boolean).join(': ')}${code}`;
}

/** What keeps a pod from being ready, if it is more than the usual moments of starting. */
export function whyPodWaits(pod: Pod): string | undefined {
  const { status, spec } = pod;
  if (isPodReady(pod) || status?.phase === 'Succeeded' || metaOf(pod).deletionTimestamp !== '') return undefined;
  if (spec?.schedulingGates.length) return `held by ${spec.schedulingGates.map(({ name }) => name).join(', ')}`;
  const scheduled = findCondition(status?.conditions, 'PodScheduled');
  if (scheduled?.status === 'False') return scheduled.message || scheduled.reason;
  const unready = status?.containerStatuses.find(({ ready, state }) => !ready && state?.running);
  return (
    status?.message ||
    containerStatusesOf(status).map(explainContainer).find(Boolean) ||
    findCondition(status?.conditions, 'Ready')?.message ||
    (unready && `container ${unready.name} is running but has not passed its probes`)
  );
}

export function restartsOf({ status }: Pod): number {
  return containerStatusesOf(status).reduce((sum, { restartCount }) => sum + restartCount, 0);
}

import type { PodStatus } from '../../../gen/berth/v1/pod_pb.ts';
import { deletePod } from '../../../libs/model/pods/pod-operations.ts';
import type { PodRecord } from '../../../libs/model/pods/pod-record.ts';
import { controllerOf } from '../../../libs/model/resources/metadata.ts';
import { usesDisks } from '../../../libs/model/volumes/claims.ts';
import type { PodSourceContext } from '../context.ts';
import { NO_WRITE, podWarning } from '../origins/store/pod-writer.ts';
import type { RegistryEvent } from './pod-registry.ts';

const SWEEP_PERIOD_MAX_MS = 5_000;

interface Launch {
  readonly uid: string;
  readonly dueAtMs: number;
  readonly incompatible: boolean;
}

/** A long image pull, or an init container that runs for an hour, counts as started. */
function hasStarted(status: PodStatus | undefined): boolean {
  if (status === undefined) return false;
  if (status.phase !== 'Pending') return true;
  return [...status.initContainerStatuses, ...status.containerStatuses].some(
    ({ state, lastState }) =>
      state?.running || state?.terminated || lastState?.terminated || state?.waiting?.reason === 'Pulling',
  );
}

/**
 * Stops pods that the registry finds incompatible, and pods that never start, so that their workload replaces them. A
 * pod without a workload never times out, since nothing would replace it. Returns the registry's listener.
 */
export function startLaunchWatchdog(
  { term, writer }: PodSourceContext,
  { timeoutMs, isPaused }: { timeoutMs: number; isPaused(): boolean },
): (event: RegistryEvent, pod: PodRecord) => void {
  const launches = new Map<string, Launch>();

  term.addWorkerLoop('launch-watch', Math.min(SWEEP_PERIOD_MAX_MS, timeoutMs / 4), async () => {
    if (isPaused()) return;
    const nowMs = performance.now();
    const due = new Map([...launches].filter(([, launch]) => launch.dueAtMs <= nowMs));
    await writer.updatePods(due.keys(), (pod, key) => {
      const launch = due.get(key);
      if (pod === undefined || pod.metadata.uid !== launch?.uid) return NO_WRITE;
      if (!launch.incompatible && hasStarted(pod.status)) return NO_WRITE;
      const timedOut = `Stopped because it had not started ${timeoutMs / 1000} s after it was bound to ${pod.node}`;
      const event = launch.incompatible
        ? podWarning(pod, 'Incompatible', 'Stopped because its containers are not the ones it was bound with')
        : podWarning(pod, 'LaunchTimeout', timedOut);
      return { writes: deletePod(pod), events: [event] };
    });
    for (const [key, launch] of due) if (launches.get(key) === launch) launches.delete(key);
  });

  return (event, { key, metadata, spec, status }) => {
    const { uid } = metadata;
    if (event === 'incompatible') launches.set(key, { uid, dueAtMs: 0, incompatible: true });
    // A pod with disks never times out. Filling a volume may take hours, and a replacement would wait for the same one.
    else if (event === 'bound' && timeoutMs > 0 && controllerOf(metadata) && !hasStarted(status) && !usesDisks(spec)) {
      launches.set(key, { uid, dueAtMs: performance.now() + timeoutMs, incompatible: false });
    }
  };
}

import type { Probe } from '../../../gen/berth/v1/container_pb.ts';
import type { Pod } from '../../../gen/berth/v1/pod_pb.ts';
import { NODE_LOST } from '../pods/pod-marks.ts';
import { displayPodStatus, isPodReady, isUnreachable, ROUTINE_WAITS, whyPodWaits } from '../pods/pod-state.ts';
import { findCondition, metaOf } from '../resources/metadata.ts';
import { degraded, failed, type Health, healthy, unknown } from './health.ts';

/** How long a pod may take to start or to stop, beyond what its spec allows for, before that is a fault. */
const PATIENCE_SECONDS = 60;

const secondsFor = (probe: Probe | undefined): number =>
  probe ? probe.initialDelaySeconds + probe.periodSeconds * probe.failureThreshold : 0;

function isLate({ metadata, spec, status }: Pod, nowMs: number): boolean {
  const since = findCondition(status?.conditions, 'Ready')?.lastTransitionTime || metadata?.creationTimestamp;
  const allowed = (spec?.containers ?? []).map(
    ({ startupProbe, readinessProbe }) => secondsFor(startupProbe) + (readinessProbe?.initialDelaySeconds ?? 0),
  );
  return nowMs - Date.parse(since ?? '') > (PATIENCE_SECONDS + Math.max(0, ...allowed)) * 1000;
}

/** A pod that has never been ready has been unready since before it was initialized. */
function wasReady({ status }: Pod): boolean {
  const [initialized, ready] = ['Initialized', 'Ready'].map((type) => findCondition(status?.conditions, type));
  return initialized?.status === 'True' && initialized.lastTransitionTime < (ready?.lastTransitionTime ?? '');
}

function whileStopping(pod: Pod, word: string, nowMs: number): Health {
  const { deletionTimestamp, deletionGracePeriodSeconds = 0 } = metaOf(pod);
  const isOverdue = nowMs - Date.parse(deletionTimestamp) > (deletionGracePeriodSeconds + PATIENCE_SECONDS) * 1000;
  return isOverdue ? degraded(`${pod.spec?.nodeName} has not confirmed its exit`, word) : healthy(word);
}

export function podHealth(pod: Pod, nowMs: number): Health {
  const { spec, status } = pod;
  const word = displayPodStatus(pod);
  if (status?.phase === 'Succeeded') return healthy(word);
  const why = whyPodWaits(pod) ?? '';
  if (status?.phase === 'Failed') return failed(why || 'it has ended', word);
  if (status?.reason === NODE_LOST || isUnreachable(pod)) return unknown(why || `${spec?.nodeName} is silent`, word);
  if (metaOf(pod).deletionTimestamp) return whileStopping(pod, word, nowMs);
  if (isPodReady(pod)) return healthy(word);
  if (findCondition(status?.conditions, 'PodScheduled')?.status === 'False') return degraded(why, word);

  const containers = [...(status?.initContainerStatuses ?? []), ...(status?.containerStatuses ?? [])];
  if (containers.some(({ state }) => !ROUTINE_WAITS.has(state?.waiting?.reason ?? ''))) return failed(why, word);
  // A pod that runs to an end need never be ready.
  const isAtWork = spec?.restartPolicy !== 'Always' && containers.some(({ state }) => state?.running);
  const isPulling = containers.some(({ state }) => state?.waiting?.reason === 'Pulling');
  const hasRestarted = containers.some(({ ready, restartCount }) => !ready && restartCount > 0);
  if (isAtWork || isPulling || !(hasRestarted || wasReady(pod) || isLate(pod, nowMs))) return healthy(word, why);
  return degraded(why || (spec?.nodeName ? `${spec.nodeName} has not started it` : 'it has not been placed'), word);
}

import type { CronJob, HorizontalPodAutoscaler, Job } from '../../../gen/berth/v1/workload_pb.ts';
import { findCondition } from '../resources/metadata.ts';
import { BLOCKED_REASON, desiredReplicas, progressOf } from '../workloads/rollout-progress.ts';
import type { RollingWorkload, Workload } from '../workloads/workload.ts';
import { degraded, failed, fromCondition, type Health, healthy, UNOBSERVED, unknown } from './health.ts';

/** The condition that a workload has for as long as any of its pods is not healthy. It tells of the worst. */
export const PODS_HEALTHY = 'PodsHealthy';

function worstPodOf({ status }: Workload): Health | undefined {
  const condition = findCondition(status?.conditions, PODS_HEALTHY);
  return condition && fromCondition(condition);
}

export function rollingHealth(workload: RollingWorkload): Health {
  const { status } = workload;
  if (status === undefined) return UNOBSERVED;
  const { state, message } = progressOf(workload);
  const [available, desired] = [status.availableReplicas, desiredReplicas(workload)];
  const counts = `${available} of ${desired} available`;
  const pod = worstPodOf(workload);
  const isDown = status.readyReplicas === 0;
  if (pod?.state === 'unknown' && isDown) return unknown(`${counts}; ${pod.why}`);

  const progressing = findCondition(status.conditions, 'Progressing');
  const stalled = state === 'failed' || progressing?.reason === BLOCKED_REASON;
  // The Progressing condition names the pod that held the rollout up at the time, which may be gone.
  const cause = pod?.why ?? (stalled ? progressing?.message : undefined);
  if (cause) return (isDown && desired > 0 ? failed : degraded)(`${counts}; ${cause}`);
  if (state === 'done') return healthy('Ready');
  return healthy(state === 'paused' ? 'Paused' : 'Progressing', message || UNOBSERVED.why);
}

export function jobHealth(job: Job): Health {
  const { state, message } = progressOf(job);
  if (state === 'failed') return failed(message);
  if (state !== 'moving') return healthy(state === 'done' ? 'Complete' : 'Suspended');
  if (job.status === undefined) return UNOBSERVED;
  const pod = worstPodOf(job);
  if (pod) return (pod.state === 'unknown' ? unknown : degraded)(`${message}; ${pod.why}`);
  return job.status.failed > 0 ? degraded(message, 'Retrying') : healthy('Running', message);
}

export function cronJobHealth({ spec, status }: CronJob): Health {
  if (spec?.suspend) return healthy('Suspended');
  const { active = [], lastScheduleTime = '', lastSuccessfulTime = '' } = status ?? {};
  if (active.length > 0 || lastSuccessfulTime >= lastScheduleTime) return healthy('Scheduled');
  return degraded(`its run of ${lastScheduleTime} did not succeed`);
}

export function autoscalerHealth({ status }: HorizontalPodAutoscaler): Health {
  const active = findCondition(status?.conditions, 'ScalingActive');
  if (active === undefined) return UNOBSERVED;
  return active.status === 'True' ? healthy('Active') : degraded(active.message);
}

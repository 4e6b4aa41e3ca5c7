import type { CronJob } from '../../gen/berth/v1/workload_pb.ts';
import type { Health } from '../../libs/model/health/health.ts';
import { cronJobHealth, jobHealth, rollingHealth } from '../../libs/model/health/workload-health.ts';
import { desiredReplicas, progressOf } from '../../libs/model/workloads/rollout-progress.ts';
import type { Workload } from '../../libs/model/workloads/workload.ts';
import { HealthBadge } from './health.tsx';
import { Bar, type Tone } from './indicators.tsx';

export type AnyWorkload = Workload | CronJob;

function healthOf(workload: AnyWorkload): Health {
  if (workload.$typeName === 'berth.v1.CronJob') return cronJobHealth(workload);
  return workload.$typeName === 'berth.v1.Job' ? jobHealth(workload) : rollingHealth(workload);
}

/** Counts of pods by tone, out of `total`. */
function sharesOf(workload: Workload): { parts: Partial<Record<Tone, number>>; total: number } {
  if (workload.$typeName === 'berth.v1.Job') {
    const { succeeded: good = 0, active: busy = 0 } = workload.status ?? {};
    return { total: Math.max(workload.spec?.completions ?? 1, good + busy), parts: { good, busy } };
  }
  const { replicas = 0, updatedReplicas: updated = 0, availableReplicas: available = 0 } = workload.status ?? {};
  // The status does not say which revision's pods are the available ones. In a rollout the old ones usually are.
  const old = Math.min(available, replicas - updated);
  const parts = { good: available - old, warn: replicas - available, idle: old };
  return { total: Math.max(desiredReplicas(workload), replicas), parts };
}

function describe(workload: AnyWorkload): string {
  const { state, why } = healthOf(workload);
  if (state !== 'healthy') return why;
  if (workload.$typeName !== 'berth.v1.CronJob') return progressOf(workload).message.replace(/^ready, /, '');
  return `${workload.spec?.schedule}, ${workload.status?.active.length ?? 0} running`;
}

export function RolloutStatus({ of }: { of: AnyWorkload }) {
  return <HealthBadge of={healthOf(of)} isTask />;
}

export function RolloutBar({ of }: { of: AnyWorkload }) {
  const words = describe(of);
  return (
    <span class="gauge">
      {of.$typeName !== 'berth.v1.CronJob' && <Bar label={words} {...sharesOf(of)} />}
      <span class="prose">{words}</span>
    </span>
  );
}

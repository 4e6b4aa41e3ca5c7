import type { CronJob } from '../../gen/berth/v1/workload_pb.ts';
import { desiredReplicas, progressOf } from '../../libs/workloads/rollout-progress.ts';
import type { Workload } from '../../libs/workloads/workload.ts';
import { Bar, Status, type Tone } from './marks.tsx';

export type AnyWorkload = Workload | CronJob;

interface Rollout {
  readonly word: string;
  readonly tone: Tone;
  readonly message: string;
  /** Pods by how they stand, out of `total`. */
  readonly parts?: Partial<Record<Tone, number>>;
  readonly total?: number;
}

const TONES = { done: 'good', moving: 'busy', paused: 'warn', failed: 'bad' } as const;
const WORDS = { done: 'Ready', moving: 'Progressing', paused: 'Paused', failed: 'Failed' };
const JOB_WORDS = { ...WORDS, done: 'Complete', moving: 'Running' };

export function rolloutOf(workload: AnyWorkload): Rollout {
  if (workload.$typeName === 'berth.v1.CronJob') {
    const message = `${workload.spec?.schedule}, ${workload.status?.active.length ?? 0} running`;
    return workload.spec?.suspend
      ? { word: 'Paused', tone: 'warn', message }
      : { word: 'Scheduled', tone: 'idle', message };
  }
  const { state, message } = progressOf(workload);
  if (workload.$typeName === 'berth.v1.Job') {
    const { succeeded: good = 0, active: busy = 0 } = workload.status ?? {};
    const total = Math.max(workload.spec?.completions ?? 1, good + busy);
    return { word: JOB_WORDS[state], tone: TONES[state], message, total, parts: { good, busy } };
  }
  const { replicas = 0, updatedReplicas: updated = 0, availableReplicas: available = 0 } = workload.status ?? {};
  // The status does not say which revision's pods are the available ones. In a rollout the old ones usually are.
  const old = Math.min(available, replicas - updated);
  const parts = { good: available - old, warn: replicas - available, idle: old };
  return {
    word: WORDS[state],
    tone: TONES[state],
    message,
    total: Math.max(desiredReplicas(workload), replicas),
    parts,
  };
}

export function RolloutStatus({ of }: { of: AnyWorkload }) {
  const { word, tone } = rolloutOf(of);
  return <Status word={word} tone={tone} />;
}

export function RolloutBar({ of }: { of: AnyWorkload }) {
  const { message, parts, total = 0 } = rolloutOf(of);
  return (
    <span class="gauge">
      {parts && <Bar label={message} total={total} parts={parts} />}
      <span class="prose">{message.replace(/^ready, /, '')}</span>
    </span>
  );
}

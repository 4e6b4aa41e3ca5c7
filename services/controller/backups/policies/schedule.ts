// When a policy's runs are due and overdue, for backups and restore tests alike. These are pure functions of the time.

import { createHash } from 'node:crypto';
import { create } from '@bufbuild/protobuf';
import { type ScheduledRun, ScheduledRunSchema } from '../../../../gen/berth/v1/backup_target_pb.ts';
import { OVERDUE } from '../../../../libs/model/health/backup-health.ts';
import { timestamp } from '../../../../libs/model/resources/metadata.ts';
import type { Schedule } from '../../../../libs/model/workloads/schedule.ts';

const GRACE_MIN_MS = 10 * 60_000;
const GRACE_MAX_MS = 6 * 3_600_000;
const OVERDUE_PREFIX = new RegExp(`^${OVERDUE} since \\S+?(: |$)`);

/** What a policy asks, at this moment, of each thing that it covers. */
export interface RunRules {
  /** The latest scheduled time that has come. Of several that were missed, only this one is made up. */
  readonly scheduleTime: string;
  /** A run is also due when this changes, and so when something is first covered. */
  readonly digest: string;
  /** The wait from each try that fails to the next. */
  readonly retriesMs: readonly number[];
  /** How long a run may be due before it is overdue. */
  readonly graceMs: number;
  readonly isSuspended: boolean;
  readonly nowMs: number;
}

export interface RunPlan {
  /** As it should be stored if nothing begins, and if a try does. */
  readonly waiting: ScheduledRun;
  readonly begun: ScheduledRun;
  readonly shouldBegin: boolean;
  readonly isOverdue: boolean;
  /** When the plan next changes by itself, or Infinity. */
  readonly changesAtMs: number;
}

export function digestOf(settings: unknown): string {
  const text = JSON.stringify(settings, (_key, value) => (typeof value === 'bigint' ? String(value) : value));
  return createHash('sha256').update(text).digest('hex').slice(0, 12);
}

/** `last` is the previous result, which is empty until the first scheduled time after `created`. */
export function latestScheduleTime(schedule: Schedule, created: string, last: string, nowMs: number): string {
  const dueMs = schedule.latest(Date.parse(last || created), nowMs);
  return dueMs === undefined ? last : timestamp(dueMs);
}

/** The time between two runs, within bounds: a daily backup is not given a whole day, nor a frequent one a minute. */
export function graceMsOf(schedule: Schedule, since: string): number {
  const nextMs = schedule.next(Date.parse(since));
  const periodMs = nextMs === Infinity ? Infinity : schedule.next(nextMs) - nextMs;
  return Math.min(GRACE_MAX_MS, Math.max(GRACE_MIN_MS, periodMs));
}

/** Whoever records a run's success clears its `tries` and its `dueTime`. */
export function planRun(stored: ScheduledRun | undefined, rules: RunRules): RunPlan {
  const { scheduleTime, digest, retriesMs, graceMs, isSuspended, nowMs } = rules;
  const run = stored ?? create(ScheduledRunSchema);
  const now = timestamp(nowMs);
  const isNew = run.scheduleTime < scheduleTime || run.digest !== digest;
  const isDue = !isSuspended && (isNew || run.tries > 0);
  const dueTime = isDue ? run.dueTime || now : '';
  const retryMs = isNew ? nowMs : Date.parse(run.tryTime) + (retriesMs[run.tries - 1] ?? Infinity);
  const [beginMs, overdueMs] = isDue ? [retryMs, Date.parse(dueTime) + graceMs] : [Infinity, Infinity];
  return {
    waiting: { ...run, dueTime },
    begun: { ...run, scheduleTime, digest, dueTime: dueTime || now, tries: isNew ? 1 : run.tries + 1, tryTime: now },
    shouldBegin: beginMs <= nowMs,
    isOverdue: overdueMs <= nowMs,
    changesAtMs: Math.min(...[beginMs, overdueMs].filter((atMs) => atMs > nowMs)),
  };
}

export const causeIn = (problem: string): string => problem.replace(OVERDUE_PREFIX, '');

/** A record's problem. It names a time and not an age, so that it is written once. */
export function problemOf({ isOverdue, waiting }: RunPlan, cause: string): string {
  return isOverdue ? `${OVERDUE} since ${waiting.dueTime}${cause && `: ${cause}`}` : cause;
}

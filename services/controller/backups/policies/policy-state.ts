import { create } from '@bufbuild/protobuf';
import type { Restore } from '../../../../gen/berth/internal/v1/stored_pb.ts';
import {
  type BackupPolicy,
  type BackupPolicySpec,
  BackupPolicySpecSchema,
  type BackupPolicyStatus,
  BackupPolicyStatusSchema,
  type RestoreTest,
} from '../../../../gen/berth/v1/backup_policy_pb.ts';
import { keyOf, metaOf } from '../../../../libs/model/resources/metadata.ts';
import { parseSchedule } from '../../../../libs/model/workloads/schedule.ts';
import type { Transaction } from '../../../../libs/transport/store/operations.ts';
import { isTargetHeld, TARGET_HELD } from '../../../../libs/transport/store/restores.ts';
import type { ControllerEvent } from '../../context.ts';
import type { StorageContext } from '../../volumes/storage-context.ts';
import type { Obstacle } from '../obstacles.ts';
import { digestOf, graceMsOf, latestScheduleTime, type RunRules } from './schedule.ts';

/** A policy at one moment. */
export interface PolicyState {
  readonly policy: BackupPolicy;
  readonly key: string;
  readonly spec: BackupPolicySpec;
  /** With the scheduled times that have come by now, whether or not they are stored yet. */
  readonly status: BackupPolicyStatus;
  readonly backupRules: RunRules;
  /** Missing if it has no restore test. */
  readonly testRules: RunRules | undefined;
  readonly nextScheduledMs: number;
  /** Set while a restore keeps this cluster from writing to the target. */
  readonly hold: Obstacle | undefined;
  readonly context: StorageContext;
}

/** One transaction, and what to record on the policy once it has been committed. */
export interface PolicyChange {
  readonly writes: Transaction;
  readonly events?: readonly ControllerEvent[];
}

export const testTimeoutMs = ({ timeoutSeconds }: RestoreTest): number => 1000 * (timeoutSeconds || 6 * 3_600);

export function withStatus({ policy, status }: PolicyState, change: Partial<BackupPolicyStatus>): BackupPolicy {
  return { ...policy, status: { ...status, ...change } };
}

export function stateOf(
  policy: BackupPolicy,
  context: StorageContext,
  nowMs: number,
  restore: Restore | undefined,
): PolicyState {
  const { spec = create(BackupPolicySpecSchema), status = create(BackupPolicyStatusSchema) } = policy;
  const { target, beforeSnapshot, afterSnapshot, controlPlane, restoreTest } = spec;
  const { creationTimestamp: created } = metaOf(policy);
  const nextTimes: number[] = [];

  function rulesFor(text: string, last: string, settings: unknown, retriesMs: number[], extraMs: number): RunRules {
    const schedule = parseSchedule(text, spec.timeZone);
    const scheduleTime = latestScheduleTime(schedule, created, last, nowMs);
    const graceMs = graceMsOf(schedule, scheduleTime || created) + extraMs;
    nextTimes.push(schedule.next(Date.parse(scheduleTime || created)));
    return { scheduleTime, digest: digestOf(settings), retriesMs, graceMs, isSuspended: spec.suspend, nowMs };
  }

  // By default, after 1, 4 and 16 minutes.
  const retriesMs = [1, 4, 16].map((factor) => (factor * context.settings.backupGiveUpAfter) / 5);
  // A restore makes a run due, so a hold shows as a problem at once, and its end is followed by a backup.
  const settings = [target, beforeSnapshot, afterSnapshot, controlPlane, restore?.epochStart];
  const backupRules = rulesFor(spec.schedule, status.lastScheduleTime, settings, retriesMs, 0);
  const testRules =
    restoreTest &&
    rulesFor(
      restoreTest.schedule,
      status.lastRestoreTestScheduleTime,
      [target, { ...restoreTest, schedule: '' }],
      [0],
      testTimeoutMs(restoreTest),
    );
  const times = {
    lastScheduleTime: backupRules.scheduleTime,
    lastRestoreTestScheduleTime: testRules?.scheduleTime ?? '',
  };
  return {
    ...{ policy, spec, context, backupRules, testRules },
    key: keyOf(metaOf(policy)),
    status: { ...status, ...times },
    nextScheduledMs: Math.min(...nextTimes),
    hold: isTargetHeld(restore, target?.to) ? { why: TARGET_HELD, mayPass: false } : undefined,
  };
}

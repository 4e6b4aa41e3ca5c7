import type { BackupPolicy } from '../../../../gen/berth/v1/backup_policy_pb.ts';
import type { BackupRecord } from '../../../../gen/berth/v1/backup_target_pb.ts';
import { describeProblem, problemsIn } from '../../../../libs/model/health/backup-health.ts';
import { asCondition, degraded, failed, type Health, healthy } from '../../../../libs/model/health/health.ts';
import { keyOf, metaOf, withCondition } from '../../../../libs/model/resources/metadata.ts';
import { recordOf } from '../records.ts';
import { CONTROL_PLANE, planTest, subjectOf } from './backup-runs.ts';
import { pickedClaims } from './picking.ts';
import { type PolicyState, withStatus } from './policy-state.ts';
import { planRun } from './schedule.ts';

function oldest(records: readonly BackupRecord[], field: 'lastBackupTime' | 'lastRestoreTestTime'): string {
  return records.map((record) => record[field]).sort()[0] ?? '';
}

/** The policy with its status brought up to date, and the moment at which there will next be something to do. */
export function summarize(state: PolicyState): { next: BackupPolicy; changesAtMs: number } {
  const { policy, key, spec, status, backupRules, hold, context } = state;
  const claims = pickedClaims(policy, context);
  const covered = new Map<string, BackupRecord>();
  const problems: string[] = [];
  for (const claim of claims) {
    const volume = context.view.storageIndex.volumeOf(claim);
    if (volume) covered.set(subjectOf(volume), recordOf(volume, key));
    else if (claim.status?.phase === 'Lost') problems.push(`claim ${keyOf(metaOf(claim))}: its volume is gone`);
  }
  const ofClaims = [...covered.values()];
  if (status.controlPlane) covered.set(CONTROL_PLANE, status.controlPlane);
  const records = [...covered.values()];
  for (const [subject, record] of covered) {
    problems.push(...problemsIn(record).map((problem) => `${subject}: ${describeProblem(problem)}`));
  }
  if (spec.selector && claims.length === 0 && !spec.controlPlane) problems.push('its selector picks no claim');

  function judge(): Health {
    if (hold && !spec.suspend) return failed(hold.why, 'Held');
    if (problems.length === 0) return healthy(spec.suspend ? 'Suspended' : 'Scheduled');
    const why = `${problems.sort()[0]}${problems.length > 1 ? ` (and ${problems.length - 1} more)` : ''}`;
    return records.length > 0 && records.every(({ backupProblem }) => backupProblem) ? failed(why) : degraded(why);
  }

  const next = withStatus(state, {
    claims: claims.length,
    lastBackupTime: oldest(records, 'lastBackupTime'),
    lastRestoreTestTime: oldest(ofClaims, 'lastRestoreTestTime'),
    conditions: withCondition(status.conditions, asCondition(judge())),
  });
  const plans = [
    ...records.map(({ backupRun }) => planRun(backupRun, backupRules)),
    ...ofClaims.map((record) => planTest(record, state)),
  ];
  const changesAtMs = plans.reduce(
    (soonest, plan) => Math.min(soonest, plan?.changesAtMs ?? Infinity),
    state.nextScheduledMs,
  );
  return { next, changesAtMs };
}

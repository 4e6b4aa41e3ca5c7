import type { Backup, BackupPolicy } from '../../../gen/berth/v1/backup_policy_pb.ts';
import type { BackupRecord } from '../../../gen/berth/v1/backup_target_pb.ts';
import type { PersistentVolume } from '../../../gen/berth/v1/volume_pb.ts';
import { findCondition, splitKey } from '../resources/metadata.ts';
import { degraded, failed, fromCondition, HEALTHY, type Health, healthy, UNOBSERVED } from './health.ts';

/** How a record's problem begins once its run is overdue. */
export const OVERDUE = 'overdue';

export interface BackupProblem {
  /** The policy's "namespace/name". */
  readonly policy: string;
  readonly of: 'backup' | 'restore test';
  readonly isOverdue: boolean;
  readonly message: string;
}

/** What is known of a volume's backups, at all targets. A time is empty if there has been none. */
export interface VolumeBackups {
  readonly hasBackup: boolean;
  readonly lastBackupTime: string;
  readonly lastRestoreTestTime: string;
  readonly problems: readonly BackupProblem[];
}

export function problemsIn({ policy, backupProblem, restoreTestProblem }: BackupRecord): BackupProblem[] {
  const problem = (of: BackupProblem['of'], message: string): BackupProblem[] =>
    message ? [{ policy, of, message, isOverdue: message.startsWith(OVERDUE) }] : [];
  return [...problem('backup', backupProblem), ...problem('restore test', restoreTestProblem)];
}

/** "backup overdue since …", or "restore test failed: …". */
export function describeProblem({ of, isOverdue, message }: BackupProblem): string {
  return isOverdue ? `${of} ${message}` : `${of} failed: ${message}`;
}

/** A claim repeats its volume's health, and whoever reads it may have no right to see the policy's target or errors. */
function asSeenFrom(namespace: string | undefined, problem: BackupProblem): BackupProblem {
  if (splitKey(problem.policy).namespace === namespace) return problem;
  const pointer = `see BackupPolicy ${problem.policy}`;
  return { ...problem, message: problem.isOverdue ? `${OVERDUE}: ${pointer}` : pointer };
}

/** A failed backup that was made by hand is no problem of the volume's: nothing would ever try it again. */
export function backupsOf({ spec, status }: PersistentVolume): VolumeBackups {
  const records = status?.backups ?? [];
  const newest = (field: 'lastBackupTime' | 'lastRestoreTestTime'): string =>
    records
      .map((record) => record[field])
      .sort()
      .at(-1) ?? '';
  return {
    hasBackup: newest('lastBackupTime') !== '',
    lastBackupTime: newest('lastBackupTime'),
    lastRestoreTestTime: newest('lastRestoreTestTime'),
    problems: records
      .filter(({ policy }) => policy !== '')
      .flatMap(problemsIn)
      .map((problem) => asSeenFrom(spec?.claimRef?.namespace, problem)),
  };
}

export function backupPolicyHealth({ status }: BackupPolicy): Health {
  const condition = findCondition(status?.conditions, HEALTHY);
  return condition ? fromCondition(condition) : UNOBSERVED;
}

export function backupHealth({ status }: Backup): Health {
  if (status === undefined) return healthy('Pending');
  const { phase, message, warning } = status;
  if (phase === 'Failed') return failed(message || 'no cause was recorded');
  return warning ? degraded(warning, phase) : healthy(phase, message);
}

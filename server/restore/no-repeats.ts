import { create } from '@bufbuild/protobuf';
import type { BackupEntry } from '../../gen/berth/internal/v1/backup_pb.ts';
import { BackupPolicySchema, BackupSchema, BackupStatusSchema } from '../../gen/berth/v1/backup_policy_pb.ts';
import { OperationSchema } from '../../gen/berth/v1/operation_pb.ts';
import { PersistentVolumeSchema } from '../../gen/berth/v1/volume_pb.ts';
import { CronJobSchema, CronJobStatusSchema } from '../../gen/berth/v1/workload_pb.ts';
import { fromBinary, toBinary } from '../../libs/basics/codec/codec.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { timestamp } from '../../libs/model/resources/metadata.ts';
import { isBackupOver } from '../../libs/model/volumes/backup-runs.ts';
import { isFinished, statusOf } from '../../libs/transport/commands/phases.ts';
import { CANCELLED_BY_RESTORE } from '../../libs/transport/store/restores.ts';

function cancelled(value: Uint8Array): Uint8Array {
  const operation = fromBinary(OperationSchema, value);
  if (isFinished(operation)) return value;
  const before = statusOf(operation);
  const status = {
    ...before,
    phase: 'Cancelled',
    cancelledBy: CANCELLED_BY_RESTORE,
    completionTime: timestamp(),
    message: 'it was unfinished in the backup, and what it did afterwards is not known',
    steps: before.steps.map((step) => (step.phase === 'Running' ? { ...step, phase: 'Cancelled' } : step)),
  };
  return toBinary(OperationSchema, { ...operation, status });
}

function caughtUp(value: Uint8Array): Uint8Array {
  const cronJob = fromBinary(CronJobSchema, value);
  const before = cronJob.status ?? create(CronJobStatusSchema);
  // This machine's clock may be behind the last run.
  const lastScheduleTime = timestamp(Math.max(Date.now(), Date.parse(before.lastScheduleTime) || 0));
  const status = { ...before, lastScheduleTime };
  return toBinary(CronJobSchema, { ...cronJob, status });
}

/** Its hooks may have run since, and its snapshots may be gone. One of the control plane finds its own result. */
function givenUp(value: Uint8Array): Uint8Array {
  const backup = fromBinary(BackupSchema, value);
  if (isBackupOver(backup) || backup.spec?.controlPlane) return value;
  const message = 'it was unfinished when the control plane was backed up, and that backup has been restored';
  const status = { ...(backup.status ?? create(BackupStatusSchema)), phase: 'Failed', message };
  return toBinary(BackupSchema, { ...backup, status });
}

/** A volume that was about to be made may have been made and filled since. If its node lacks it, it is Missing. */
function alreadyMade(value: Uint8Array): Uint8Array {
  const { spec, status, ...volume } = fromBinary(PersistentVolumeSchema, value);
  const startsEmpty = !spec?.origin && !spec?.fromBackup && !spec?.podVolume;
  if (status?.phase !== 'Bound' || status.provisioned || status.data || !startsEmpty) return value;
  return toBinary(PersistentVolumeSchema, { ...volume, spec, status: { ...status, provisioned: true } });
}

/** The backup target that this object would have the restored cluster write to, unasked. */
export function targetWrittenBy({ collection, value }: BackupEntry): string | undefined {
  if (collection === kinds.BackupPolicy.collection) return fromBinary(BackupPolicySchema, value).spec?.target?.to;
  const backup = collection === kinds.Backup.collection ? fromBinary(BackupSchema, value) : undefined;
  return backup && !isBackupOver(backup) ? backup.spec?.target?.to : undefined;
}

/** Keeps work that was due at the backup from being done again, since it may have been done after the backup. */
export function withoutRepeats(entry: BackupEntry): BackupEntry {
  if (entry.collection === kinds.Operation.collection) return { ...entry, value: cancelled(entry.value) };
  if (entry.collection === kinds.CronJob.collection) return { ...entry, value: caughtUp(entry.value) };
  if (entry.collection === kinds.PersistentVolume.collection) return { ...entry, value: alreadyMade(entry.value) };
  if (entry.collection === kinds.Backup.collection) return { ...entry, value: givenUp(entry.value) };
  return entry;
}

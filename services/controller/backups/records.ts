// A Backup's result, as it is kept in the BackupRecord of each of its volumes, or of the control plane.

import { create } from '@bufbuild/protobuf';
import { type BackedUpClaim, type Backup, BackupPolicyStatusSchema } from '../../../gen/berth/v1/backup_policy_pb.ts';
import { type BackupRecord, BackupRecordSchema } from '../../../gen/berth/v1/backup_target_pb.ts';
import type { PersistentVolume } from '../../../gen/berth/v1/volume_pb.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { controllerOf, isOwnedBy, metaOf } from '../../../libs/model/resources/metadata.ts';
import { putObject } from '../../../libs/model/resources/object-operations.ts';
import { claimNamespaceOf } from '../../../libs/model/volumes/backup-runs.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import type { StorageContext } from '../volumes/storage-context.ts';

/** Of the records that only say what backups there are: one by hand, or of a policy that no longer picks the claim. */
const PAST_RECORDS_MAX = 4;

/** The "namespace/name" of the policy that made the Backup. */
export function policyKeyOf(backup: Backup): string {
  const owner = controllerOf(metaOf(backup));
  return owner?.kind === kinds.BackupPolicy.name ? `${metaOf(backup).namespace}/${owner.name}` : '';
}

export function recordOf({ status }: PersistentVolume, policy: string): BackupRecord {
  return status?.backups.find((record) => record.policy === policy) ?? create(BackupRecordSchema, { policy });
}

export function withRecord(volume: PersistentVolume, record: BackupRecord): PersistentVolume {
  const { status } = volume;
  const all = [...(status?.backups ?? []).filter(({ policy }) => policy !== record.policy), record];
  const dropped = all
    .filter(({ backupRun }) => backupRun === undefined)
    .sort((a, b) => b.lastBackupTime.localeCompare(a.lastBackupTime))
    .filter(
      ({ lastBackupTime, backupProblem }, index) => index >= PAST_RECORDS_MAX || !(lastBackupTime || backupProblem),
    );
  const backups = all.filter((each) => !dropped.includes(each)).sort((a, b) => a.policy.localeCompare(b.policy));
  return { ...volume, status: status && { ...status, backups } };
}

/** A Backup counts only as a whole, so that the records of its claims name backups of one instant. */
function withResult(record: BackupRecord, { spec, status }: Backup, sent: BackedUpClaim | undefined): BackupRecord {
  const { phase, message = '', dataTime = '' } = status ?? {};
  const to = spec?.target?.to ?? '';
  const next = { ...record };
  if (phase === 'Failed') return { ...next, backupProblem: message || 'no cause was recorded' };
  if (sent?.snapshot) {
    if (to !== record.to) Object.assign(next, { lastRestoreTestTime: '', lastTestedSnapshot: '' });
    Object.assign(next, { to, lastBackupTime: dataTime, lastSnapshot: sent.snapshot, node: sent.node });
  }
  return { ...next, backupProblem: '', backupRun: record.backupRun && { ...record.backupRun, dueTime: '', tries: 0 } };
}

/** The writes that record a Backup that is over. */
export function recordResult(backup: Backup, context: StorageContext): Transaction {
  const { spec, status } = backup;
  const policy = policyKeyOf(backup);
  if (spec?.controlPlane) {
    const owner = context.informer(kinds.BackupPolicy).items.get(policy);
    if (!owner || !isOwnedBy(backup, owner)) return [];
    const before = owner.status ?? create(BackupPolicyStatusSchema);
    const record = before.controlPlane ?? create(BackupRecordSchema, { policy });
    const next = { ...owner, status: { ...before, controlPlane: withResult(record, backup, status?.claims[0]) } };
    return [putObject(next)];
  }
  const { storageIndex } = context.view;
  return (spec?.claims ?? []).flatMap((name) => {
    const sent = status?.claims.find(({ claim }) => claim === name);
    const claim = storageIndex.claims.get(`${claimNamespaceOf(backup)}/${name}`);
    const volume = sent ? storageIndex.volumes.get(sent.volume?.name ?? '') : claim && storageIndex.volumeOf(claim);
    if (volume === undefined || (sent && metaOf(volume).uid !== sent.volume?.uid)) return [];
    // One made by hand in a policy's name shares its retention, and so is the newest that it has.
    const named = recordOf(volume, `${metaOf(backup).namespace}/${spec?.policy}`);
    const record = status?.phase === 'Succeeded' && named.to === spec?.target?.to ? named : recordOf(volume, policy);
    return putObject(withRecord(volume, withResult(record, backup, sent)));
  });
}

// Makes the Backups that are due. Each is committed together with the records that say it was made, so none is made twice.

import { randomBytes } from 'node:crypto';
import { create, type MessageInitShape } from '@bufbuild/protobuf';
import { type Backup, BackupSchema, type BackupSpecSchema } from '../../../../gen/berth/v1/backup_policy_pb.ts';
import { type BackupRecord, BackupRecordSchema } from '../../../../gen/berth/v1/backup_target_pb.ts';
import type { PersistentVolume } from '../../../../gen/berth/v1/volume_pb.ts';
import { sameMessage } from '../../../../libs/basics/codec/same.ts';
import { describeProblem, problemsIn } from '../../../../libs/model/health/backup-health.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf, newMetadata, ownerReferenceTo } from '../../../../libs/model/resources/metadata.ts';
import { putObject, targetOf } from '../../../../libs/model/resources/object-operations.ts';
import { claimNamespaceOf } from '../../../../libs/model/volumes/backup-runs.ts';
import { check } from '../../../../libs/transport/store/operations.ts';
import { TARGET_HELD } from '../../../../libs/transport/store/restores.ts';
import type { ControllerEvent } from '../../context.ts';
import { type Obstacle, obstacleTo } from '../obstacles.ts';
import { recordOf, withRecord } from '../records.ts';
import { claimNameOf } from './picking.ts';
import { type PolicyChange, type PolicyState, withStatus } from './policy-state.ts';
import { causeIn, planRun, problemOf, type RunPlan } from './schedule.ts';

export const CONTROL_PLANE = 'the control plane';
export const subjectOf = ({ spec }: PersistentVolume): string => `claim ${spec?.claimRef && keyOf(spec.claimRef)}`;

/** The subjects of the policy's Backups whose results are still to come. */
export function subjectsUnderWay({ policy, context }: PolicyState): Set<string> {
  const subjectsOf = (backup: Backup): string[] =>
    backup.spec?.claims.map((claim) => `claim ${claimNamespaceOf(backup)}/${claim}`) ?? [];
  const running = context.owned(policy, kinds.Backup).filter(({ status }) => !status?.recorded);
  return new Set(running.flatMap((backup) => (backup.spec?.controlPlane ? CONTROL_PLANE : subjectsOf(backup))));
}

/** Undefined unless the record has a backup to test, at the policy's present target. */
export function planTest(record: BackupRecord, { spec, testRules }: PolicyState): RunPlan | undefined {
  const isTestable = record.lastSnapshot !== '' && record.to === spec.target?.to;
  return testRules && isTestable ? planRun(record.restoreTestRun, testRules) : undefined;
}

export const newRunName = ({ policy }: PolicyState): string =>
  `${metaOf(policy).name}-${randomBytes(4).toString('hex')}`;

function newBackup(state: PolicyState, what: Omit<MessageInitShape<typeof BackupSpecSchema>, '$typeName'>): Backup {
  const { policy, spec } = state;
  const { namespace, name } = metaOf(policy);
  return create(BackupSchema, {
    metadata: newMetadata({ namespace, name: newRunName(state), ownerReferences: [ownerReferenceTo(policy)] }),
    spec: { retention: spec.retention, ...what, policy: name, target: spec.target },
  });
}

function withBackupRun(record: BackupRecord, run: RunPlan, begins: boolean, obstacle?: Obstacle): BackupRecord {
  const isHindered = obstacle && run.shouldBegin && (!obstacle.mayPass || run.isOverdue);
  const last = causeIn(record.backupProblem);
  // A failure stands until a backup succeeds, but a hold that has ended is none.
  const standing = last.endsWith(TARGET_HELD) ? '' : last;
  const cause = isHindered ? obstacle.why : standing;
  return { ...record, backupRun: begins ? run.begun : run.waiting, backupProblem: problemOf(run, cause) };
}

function withTestRun(record: BackupRecord, state: PolicyState): BackupRecord {
  const run = planTest(record, state);
  return {
    ...record,
    restoreTestRun: run?.waiting,
    restoreTestProblem: run ? problemOf(run, causeIn(record.restoreTestProblem)) : '',
  };
}

function warningsFor(subject: string, before: BackupRecord, next: BackupRecord): ControllerEvent[] {
  const known = [before.backupProblem, before.restoreTestProblem].flatMap((problem) => [problem, causeIn(problem)]);
  return problemsIn(next)
    .filter(({ message }) => !known.includes(message))
    .map((problem) => {
      const reason = `${problem.of === 'backup' ? 'Backup' : 'RestoreTest'}${problem.isOverdue ? 'Overdue' : 'Failed'}`;
      return { type: 'Warning', reason, message: `${subject}: ${describeProblem(problem)}` };
    });
}

/** If one of a group's volumes is due, all that can be are backed up, so that their newest backups hold one instant. */
export function planGroup(group: readonly PersistentVolume[], state: PolicyState, underWay: Set<string>): PolicyChange {
  const { policy, key, spec, backupRules, hold, context } = state;
  const members = group.map((volume) => {
    const record = recordOf(volume, key);
    return {
      volume,
      record,
      run: planRun(record.backupRun, backupRules),
      obstacle: hold ?? obstacleTo(volume, context),
    };
  });
  const able = members.filter(({ obstacle }) => obstacle === undefined);
  const begins = able.some(({ run }) => run.shouldBegin) && !group.some((volume) => underWay.has(subjectOf(volume)));
  const changed = members.flatMap(({ volume, record, run, obstacle }) => {
    const next = withTestRun(withBackupRun(record, run, begins && !obstacle, obstacle), state);
    return sameMessage(next, record) ? [] : { volume, record, next };
  });
  const writes = changed.map(({ volume, next }) => putObject(withRecord(volume, next)));
  if (begins) {
    const claimNamespace = group[0]?.spec?.claimRef?.namespace;
    const claims = able.map(({ volume }) => claimNameOf(volume));
    const { beforeSnapshot, afterSnapshot } = spec;
    // Retention would remove the others' backups of the instant at which the missing volume was last backed up.
    const isPartial = members.some(({ obstacle, record }) => obstacle && record.lastSnapshot !== '');
    const retention = isPartial ? undefined : spec.retention;
    const backup = newBackup(state, { claimNamespace, claims, beforeSnapshot, afterSnapshot, retention });
    writes.push(check(targetOf(policy)), putObject(backup));
  }
  return {
    writes,
    events: changed.flatMap(({ volume, record, next }) => warningsFor(subjectOf(volume), record, next)),
  };
}

/** Also stores the scheduled times that have come, before any volume's record refers to them. */
export function planControlPlane(state: PolicyState): PolicyChange {
  const { policy, key, spec, status, backupRules, hold } = state;
  const record = status.controlPlane ?? create(BackupRecordSchema, { policy: key });
  const run = planRun(record.backupRun, backupRules);
  const begins =
    spec.controlPlane !== undefined && !hold && run.shouldBegin && !subjectsUnderWay(state).has(CONTROL_PLANE);
  const controlPlane = spec.controlPlane && withBackupRun(record, run, begins, hold);
  const next = withStatus(state, { controlPlane });
  const writes = sameMessage(next, policy) ? [] : [putObject(next)];
  if (begins) writes.push(putObject(newBackup(state, { controlPlane: spec.controlPlane })));
  return { writes, events: controlPlane && warningsFor(CONTROL_PLANE, record, controlPlane) };
}

/** For a volume that the policy no longer picks. Its backups are still at the target, so the record keeps saying so. */
export function forgetRuns(volume: PersistentVolume, policy: string): PolicyChange {
  const cleared = { backupProblem: '', restoreTestProblem: '', backupRun: undefined, restoreTestRun: undefined };
  return { writes: [putObject(withRecord(volume, { ...recordOf(volume, policy), ...cleared }))] };
}

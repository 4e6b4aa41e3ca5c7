// The checks that BackupPolicy and Backup share.

import type { Backup, BackupHook, BackupPolicy, Retention } from '../../../gen/berth/v1/backup_policy_pb.ts';
import type { Field } from '../../model/resources/field.ts';
import { admitBackupTarget } from './backup-targets.ts';
import { checkName, checkOptionalName, nameForms } from './names.ts';
import { checkNoNul, checkRange } from './values.ts';

const HOOK_TIMEOUT_MAX_SECONDS = 3_600;
/** Both hooks travel in one step. */
const HOOK_COMMAND_MAX_BYTES = 16_384;
const RETENTION_RULES = ['last', 'hourly', 'daily', 'weekly', 'monthly', 'yearly'] as const;

function checkHook({ command, container, timeoutSeconds }: BackupHook, field: Field): void {
  const bytes = Buffer.byteLength(JSON.stringify(command));
  if (!command[0]) field.at('command').refuseMissing('is required: a program and its arguments');
  if (bytes > HOOK_COMMAND_MAX_BYTES) {
    field.at('command').refuse(`holds ${bytes} bytes; the limit is ${HOOK_COMMAND_MAX_BYTES}`);
  }
  field.each('command', command, checkNoNul);
  checkOptionalName(container, field.at('container'), nameForms.label);
  checkRange(timeoutSeconds || undefined, field.at('timeoutSeconds'), 1, HOOK_TIMEOUT_MAX_SECONDS);
}

function checkRetention(retention: Retention, field: Field): void {
  for (const rule of RETENTION_RULES) checkRange(retention[rule], field.at(rule), 0);
  if (RETENTION_RULES.every((rule) => retention[rule] === 0)) {
    field.refuse('would keep no backup; give it a count such as "daily: 7", or leave it out to keep them all');
  }
}

export function admitBackupSettings(spec: NonNullable<(Backup | BackupPolicy)['spec']>, field: Field): void {
  const { target, retention, controlPlane } = spec;
  admitBackupTarget(target, field.at('target'));
  if (retention) checkRetention(retention, field.at('retention'));
  for (const name of ['beforeSnapshot', 'afterSnapshot'] as const)
    if (spec[name]) checkHook(spec[name], field.at(name));
  if (controlPlane === undefined) return;
  const secret = field.at('controlPlane.secretName');
  checkName(controlPlane.secretName, secret, nameForms.subdomain);
  if (controlPlane.secretName !== '' && controlPlane.secretName === target?.secretName) {
    secret.refuse("must not be the target's Secret, whose passphrase nodes are given");
  }
}

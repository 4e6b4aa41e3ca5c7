import { isIP } from 'node:net';
import type { BackupSource, BackupTarget } from '../../../gen/berth/v1/backup_target_pb.ts';
import type { Plan } from '../../../gen/berth/v1/plan_pb.ts';
import { messageOf } from '../../basics/errors/berth-error.ts';
import { isLoopback } from '../../basics/net/address.ts';
import type { Field } from '../../model/resources/field.ts';
import {
  formatLocation,
  hostOf,
  isPublicAddress,
  type Location,
  parseLocation,
} from '../../transport/restic/location.ts';
import { NOT_FOR_TENANTS } from './confinement.ts';
import { checkName, nameForms } from './names.ts';
import { isPresent } from './values.ts';

const POLICY_KEY = /^[a-z0-9-]{1,63}\/[a-z0-9.-]{1,63}$/;

/** The text in the form that restic takes, or as it was if it is refused. */
export function admitLocation(to: string, field: Field): string {
  try {
    if (to !== '') return formatLocation(parseLocation(to));
    field.refuseMissing('is required: a folder on the node, or a bucket such as s3:https://host/bucket');
  } catch (error) {
    field.refuse(messageOf(error));
  }
  return to;
}

/** Rewrites `to` in place, in the form that restic takes. */
export function admitBackupTarget(target: BackupTarget | undefined, field: Field): void {
  if (!isPresent(target, field)) return;
  target.to = admitLocation(target.to, field.at('to'));
  checkName(target.secretName, field.at('secretName'), nameForms.subdomain);
}

export function admitBackupSource(source: BackupSource, field: Field): void {
  if (source.policy === '') admitBackupTarget(source.target, field.at('target'));
  else if (source.target) field.at('target').refuse('cannot be combined with policy, whose target is used');
  else if (!POLICY_KEY.test(source.policy)) field.at('policy').refuse("must be a BackupPolicy's NAMESPACE/NAME");
  checkName(source.namespace, field.at('namespace'), nameForms.label);
  checkName(source.claim, field.at('claim'), nameForms.subdomain);
  if (!/^([0-9a-f]{8,64})?$/.test(source.snapshot)) {
    field.at('snapshot').refuse("must be a restic snapshot's id: 8 to 64 hexadecimal digits");
  }
}

/** Only the very target counts. One below it could be another tenant's folder, or one of its repositories. */
export function isListedTarget(plan: Plan | undefined, to: string): boolean {
  return plan?.spec?.backupTargets.includes(to) ?? false;
}

function mayBePublic(location: Location): boolean {
  if (location.kind === 'folder' || !location.endpoint.startsWith('https:')) return false;
  const host = hostOf(location);
  return isIP(host) ? isPublicAddress(host) : !isLoopback(host);
}

/** For a target in a tenant's namespace, once admitted. What a host's name resolves to is checked by the node, at use. */
export function confineBackupTarget(target: BackupTarget | undefined, field: Field, plan: Plan | undefined): void {
  if (target === undefined || field.isRefused || isListedTarget(plan, target.to)) return;
  if (mayBePublic(parseLocation(target.to))) return;
  const listed = plan?.spec?.backupTargets.join(', ');
  const choices = `an S3 bucket over HTTPS at a public address${listed ? `, or one of its plan's: ${listed}` : ''}`;
  field.at('to').refuse(`a tenant's target must be ${choices}`);
}

/** `namespace` is the tenant's, in which the backup is to be restored or listed. */
export function confineBackupSource(
  source: BackupSource | undefined,
  field: Field,
  { namespace, plan }: { namespace: string; plan: Plan | undefined },
): void {
  if (source === undefined) return;
  confineBackupTarget(source.target, field.at('target'), plan);
  // Its repositories may hold the data of the namespace's earlier owner.
  if (source.policy) field.at('policy').refuse(NOT_FOR_TENANTS);
  if (source.namespace !== namespace) {
    field.at('namespace').refuse(`must be ${namespace}: a tenant can read only the backups of the same namespace`);
  }
}

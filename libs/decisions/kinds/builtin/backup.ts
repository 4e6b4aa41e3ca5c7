import type { BackupSpec } from '../../../../gen/berth/v1/backup_policy_pb.ts';
import { backupHealth } from '../../../model/health/backup-health.ts';
import { formatAge, formatList } from '../../../model/resources/cells.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { metaOf } from '../../../model/resources/metadata.ts';
import { markDeleted, removeObject } from '../../../model/resources/object-operations.ts';
import { BACKUP_CLAIMS_MAX, claimNamespaceOf, hasHooks, holdsClaims } from '../../../model/volumes/backup-runs.ts';
import { confineBackupTarget } from '../../admission/backup-targets.ts';
import { admitBackupSettings } from '../../admission/backups.ts';
import { NOT_FOR_TENANTS } from '../../admission/confinement.ts';
import { checkName, checkOptionalName, nameForms } from '../../admission/names.ts';
import { createUniqueCheck } from '../../admission/values.ts';
import { defineKind, TENANTS_WRITE } from '../definition.ts';
import { limitForTenants } from './backup-limits.ts';

const TENANT_BACKUPS_MAX = 100;

function admitBackup(spec: BackupSpec, field: Field): void {
  const { claims, controlPlane } = spec;
  admitBackupSettings(spec, field);
  checkOptionalName(spec.claimNamespace, field.at('claimNamespace'), nameForms.label);
  checkOptionalName(spec.policy, field.at('policy'), nameForms.cronJob);
  const checkUnique = createUniqueCheck();
  field.each('claims', claims, (claim, item) => {
    checkName(claim, item, nameForms.subdomain);
    checkUnique(claim, item);
  });
  if (claims.length > BACKUP_CLAIMS_MAX) field.at('claims').refuse(`may name at most ${BACKUP_CLAIMS_MAX} claims`);
  if (controlPlane === undefined) {
    if (claims.length === 0) field.at('claims').refuseMissing('is required, unless controlPlane is given');
  } else if (claims.length > 0 || spec.claimNamespace !== '' || hasHooks(spec)) {
    field.at('controlPlane').refuse('needs a Backup of its own, without claims or hooks');
  }
}

export const backupDefinition = defineKind(kinds.Backup, {
  admitSpec: admitBackup,
  admitInCluster: limitForTenants(kinds.Backup, TENANT_BACKUPS_MAX),
  immutable: ['spec'],
  needsCleanup: true,
  // It stays until its work is stopped and its after-hook has run. Force is the operator's word that the pod's node is gone for good.
  delete: ({ object }, { force }) => (force || !holdsClaims(object) ? [removeObject(object)] : markDeleted(object)),
  roles: TENANTS_WRITE,
  execsInPods: ({ spec }) => hasHooks(spec),
  confine({ object, root }, plan) {
    confineBackupTarget(object.spec?.target, root.at('spec.target'), plan);
    if (claimNamespaceOf(object) !== metaOf(object).namespace) root.at('spec.claimNamespace').refuse(NOT_FOR_TENANTS);
    if (object.spec?.controlPlane) root.at('spec.controlPlane').refuse(NOT_FOR_TENANTS);
  },
  health: backupHealth,
  columns: {
    OF: ({ spec }) => (spec?.controlPlane ? '<control plane>' : formatList(spec?.claims)),
    POLICY: ({ spec }) => spec?.policy,
    STATUS: (backup) => backupHealth(backup).word,
    TAKEN: ({ status }) => formatAge(status?.dataTime),
    MESSAGE: (backup) => backupHealth(backup).why,
  },
  wideColumns: {
    'CLAIM NAMESPACE': ({ spec }) => spec?.claimNamespace,
    TO: ({ spec }) => spec?.target?.to,
    SNAPSHOTS: ({ status }) => formatList(status?.claims.flatMap(({ snapshot }) => snapshot.slice(0, 8) || [])),
  },
  columnsShowHealth: true,
});

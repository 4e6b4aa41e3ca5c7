import type { BackupPolicy, BackupPolicySpec, RestoreTest } from '../../../../gen/berth/v1/backup_policy_pb.ts';
import type { Plan } from '../../../../gen/berth/v1/plan_pb.ts';
import { backupPolicyHealth } from '../../../model/health/backup-health.ts';
import { formatAge } from '../../../model/resources/cells.ts';
import type { Field } from '../../../model/resources/field.ts';
import { kinds } from '../../../model/resources/kinds.ts';
import { metaOf } from '../../../model/resources/metadata.ts';
import { hasHooks } from '../../../model/volumes/backup-runs.ts';
import { confineBackupTarget } from '../../admission/backup-targets.ts';
import { admitBackupSettings } from '../../admission/backups.ts';
import { checkContainer, isSystemPath, NOT_FOR_TENANTS } from '../../admission/confinement.ts';
import { admitContainer } from '../../admission/container.ts';
import { checkName, checkOptionalName, checkSelector, nameForms } from '../../admission/names.ts';
import { checkSchedule, checkTimeZone } from '../../admission/schedules.ts';
import { checkImage } from '../../admission/tenant-limits.ts';
import { TERMINATION_LOG } from '../../admission/unset-defaults.ts';
import { checkPath, checkRange } from '../../admission/values.ts';
import { defineKind, TENANTS_WRITE } from '../definition.ts';
import type { Draft } from '../requests.ts';
import { limitForTenants } from './backup-limits.ts';

const TENANT_POLICIES_MAX = 10;
const TEST_TIMEOUT_MAX_SECONDS = 7 * 86_400;

function admitRestoreTest(test: RestoreTest, field: Field): void {
  const { check, mountPath } = test;
  checkSchedule(test.schedule, field.at('schedule'));
  if (mountPath !== '') checkPath(mountPath, field.at('mountPath'), 'absolute');
  if (/^\/[./]*$/.test(mountPath)) field.at('mountPath').refuse('cannot be the root folder');
  checkOptionalName(test.storageClassName, field.at('storageClassName'), nameForms.subdomain);
  checkRange(test.timeoutSeconds || undefined, field.at('timeoutSeconds'), 1, TEST_TIMEOUT_MAX_SECONDS);
  field.each('imagePullSecrets', test.imagePullSecrets, ({ name }, item) => {
    checkName(name, item.at('name'), nameForms.subdomain);
  });
  if (check === undefined) return;
  check.name ||= 'check';
  if (check.terminationMessagePath === TERMINATION_LOG) check.terminationMessagePath = '';
  const item = field.at('check');
  for (const name of ['volumeMounts', 'volumeDevices'] as const) {
    if (check[name].length > 0) item.at(name).refuse('is not allowed: the check gets only the backup, at mountPath');
  }
  if (check.restartPolicy !== '') item.at('restartPolicy').refuse('is not allowed: the check runs once');
  const volumeNames = new Set([...check.volumeMounts, ...check.volumeDevices].map(({ name }) => name));
  admitContainer(check, item, { volumeNames, hostNetwork: false });
}

function admitPolicy(spec: BackupPolicySpec, field: Field): void {
  checkSchedule(spec.schedule, field.at('schedule'));
  if (spec.timeZone !== '') checkTimeZone(spec.timeZone, field.at('timeZone'));
  checkSelector(spec.selector, field.at('selector'));
  checkSelector(spec.namespaceSelector, field.at('namespaceSelector'));
  admitBackupSettings(spec, field);
  if (spec.restoreTest) admitRestoreTest(spec.restoreTest, field.at('restoreTest'));
  if (spec.selector) return;
  if (spec.controlPlane === undefined || spec.namespaceSelector) {
    field.at('selector').refuseMissing('is required; {} picks every claim');
  } else if (spec.restoreTest || hasHooks(spec)) {
    field.at('selector').warn('is left out, so no claim is picked, and no hook or restore test will run');
  }
}

function confinePolicy({ object: { spec }, root }: Draft<BackupPolicy>, plan: Plan | undefined): void {
  confineBackupTarget(spec?.target, root.at('spec.target'), plan);
  for (const name of ['namespaceSelector', 'controlPlane'] as const) {
    if (spec?.[name]) root.at('spec').at(name).refuse(NOT_FOR_TENANTS);
  }
  const { check, mountPath = '' } = spec?.restoreTest ?? {};
  if (check === undefined) return;
  const field = root.at('spec.restoreTest');
  checkContainer(check, field.at('check'));
  checkImage(plan, check.image, field.at('check.image'));
  if (check.image === '' && mountPath !== '' && isSystemPath(mountPath)) {
    field.at('mountPath').refuse("is a system folder, which a tenant's host process cannot cover; use one like /data");
  }
  if (plan?.spec?.resources && check.resources) {
    field.at('check.resources').warn(`are set by plan ${metaOf(plan).name} instead`);
  }
}

export const backupPolicyDefinition = defineKind(kinds.BackupPolicy, {
  // Short enough for the names of its Backups and its checks' pods.
  nameForm: nameForms.cronJob,
  admitSpec: admitPolicy,
  admitInCluster: limitForTenants(kinds.BackupPolicy, TENANT_POLICIES_MAX),
  roles: TENANTS_WRITE,
  execsInPods: ({ spec }) => hasHooks(spec),
  confine: confinePolicy,
  health: backupPolicyHealth,
  columns: {
    SCHEDULE: ({ spec }) => spec?.schedule,
    CLAIMS: ({ status }) => status?.claims,
    'LAST BACKED UP': ({ status }) => formatAge(status?.lastBackupTime),
    'LAST PROVED RESTORABLE': ({ status }) => formatAge(status?.lastRestoreTestTime),
    STATUS: (policy) => backupPolicyHealth(policy).word,
  },
  wideColumns: { TO: ({ spec }) => spec?.target?.to, TIMEZONE: ({ spec }) => spec?.timeZone },
});

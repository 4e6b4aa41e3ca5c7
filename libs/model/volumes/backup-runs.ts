import { HookOrderSchema, HookReportSchema } from '../../../gen/berth/internal/v1/backup_hooks_pb.ts';
import type { Backup, BackupHook, BackupPolicy, BackupSpec } from '../../../gen/berth/v1/backup_policy_pb.ts';
import type { Namespace } from '../../../gen/berth/v1/cluster_pb.ts';
import { metaOf } from '../resources/metadata.ts';
import { matchesSelector } from '../resources/selectors.ts';

/** On a VolumeSnapshot: the uid of the Backup that it was taken for. It is deleted once that Backup is over or gone. */
export const BACKUP_LABEL = 'berth/backup';
/** A Backup is recorded on all of its volumes in one transaction. */
export const BACKUP_CLAIMS_MAX = 32;

/** A disk step that starts a hook in a pod, or reports on the one under way. */
export const HOOK_STEP = { handler: 'backup.hook', order: HookOrderSchema, report: HookReportSchema } as const;

export const hookTimeoutSeconds = ({ timeoutSeconds }: BackupHook): number => timeoutSeconds || 60;

export function hasHooks(spec: Pick<BackupSpec, 'beforeSnapshot' | 'afterSnapshot'> | undefined): boolean {
  return Boolean(spec?.beforeSnapshot ?? spec?.afterSnapshot);
}

/** Whether the policy may pick claims in this namespace. */
export function reachesNamespace(policy: BackupPolicy, namespace: Namespace | undefined): boolean {
  const { namespaceSelector } = policy.spec ?? {};
  if (namespace === undefined) return false;
  const { name, labels } = metaOf(namespace);
  return namespaceSelector ? matchesSelector(namespaceSelector, labels) : name === metaOf(policy).namespace;
}

export function isBackupOver({ status }: Backup): boolean {
  return status?.phase === 'Succeeded' || status?.phase === 'Failed';
}

export function claimNamespaceOf(backup: Backup): string {
  return backup.spec?.claimNamespace || metaOf(backup).namespace;
}

/** From when it begins until its result is recorded and its after-hook has run. */
export function holdsClaims({ status }: Backup): boolean {
  return status !== undefined && status.claims.length > 0 && (!status.recorded || status.hookedPods.length > 0);
}

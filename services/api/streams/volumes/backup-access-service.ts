import { create } from '@bufbuild/protobuf';
import { BackupAccessService, type RepositoryAccess } from '../../../../gen/berth/internal/v1/backup_access_pb.ts';
import { type BackupSource, BackupSourceSchema } from '../../../../gen/berth/v1/backup_target_pb.ts';
import { hasCode, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf } from '../../../../libs/model/resources/metadata.ts';
import { claimNamespaceOf, isBackupOver, reachesNamespace } from '../../../../libs/model/volumes/backup-runs.ts';
import { repositoryPath } from '../../../../libs/model/volumes/backups.ts';
import { isTargetHeld, readRestore, TARGET_HELD } from '../../../../libs/transport/store/restores.ts';
import { access } from '../../auth/access.ts';
import { deny, nodeNameOf } from '../../auth/credentials.ts';
import type { Needs } from '../../auth/guard.ts';
import type { Api } from '../../context.ts';
import { repositoryAccess } from './repository-access.ts';

/** A policy serves a restore only of what it backs up. A refusal is shown on the claim, so it tells nothing of the policy. */
async function accessByPolicy(api: Api, namespace: string, source: BackupSource): Promise<RepositoryAccess> {
  const { store, log } = api;
  const policy = await store.getObject(kinds.BackupPolicy, source.policy);
  const home = await store.getObject(kinds.Namespace, namespace);
  if (!policy || source.namespace !== namespace || !reachesNamespace(policy, home)) {
    refuse(`there is no BackupPolicy ${source.policy} that backs up namespace ${namespace}`);
  }
  const resolved = { ...source, target: policy.spec?.target, policy: '' };
  return repositoryAccess(api, { namespace: metaOf(policy).namespace, source: resolved }).catch((err) => {
    if (!hasCode(err, 'FailedPrecondition', 'PermissionDenied', 'InvalidArgument')) throw err;
    log.warn({ err, policy: source.policy }, "a policy's Secret cannot serve a restore");
    return refuse(`the Secret of BackupPolicy ${source.policy} cannot be used; api's log has the cause`);
  });
}

/** Gives a node the credentials for the backups and restores that the store assigns to it, and for no others. */
export function serveBackupAccess(api: Api): void {
  const { server, store } = api;
  const needs: Needs<typeof BackupAccessService> = {
    getBackupWork: access('get', 'backups/credentials'),
    getRestoreWork: access('get', 'backups/credentials'),
  };
  server.add(BackupAccessService, needs, {
    async getBackupWork({ namespace, name, uid, claim }, { caller }) {
      const node = nodeNameOf(caller);
      const backup = await store.getObject(kinds.Backup, keyOf({ namespace, name }));
      const entry = backup?.status?.claims.find((each) => each.claim === claim && each.node === node);
      const isOwed = entry?.volumeSnapshot && entry.snapshot === '';
      if (!backup?.spec || !isOwed || metaOf(backup).uid !== uid || isBackupOver(backup)) {
        deny(`${node} has no part in that backup`);
      }
      const { target, policy, retention } = backup.spec;
      if (isTargetHeld(await readRestore(store), target?.to)) refuse(TARGET_HELD);
      const source = create(BackupSourceSchema, { target, namespace: claimNamespaceOf(backup), claim });
      const { claims = [] } = backup.status ?? {};
      const isLast = claims.every((each) => each === entry || each.snapshot !== '');
      const retained = claims.map((each) => ({
        claim: each.claim,
        path: repositoryPath(source.namespace, each.claim),
        volume: each.volume?.uid,
      }));
      return {
        repository: await repositoryAccess(api, { namespace, source }),
        volume: entry.volume?.uid,
        volumeSnapshot: entry.volumeSnapshot?.uid,
        dataTime: backup.status?.dataTime,
        policy: policy && keyOf({ namespace, name: policy }),
        ...(isLast && policy && retention ? { retention, retained } : {}),
      };
    },
    async getRestoreWork({ volume }, { caller }) {
      const node = nodeNameOf(caller);
      const { spec, status } = (await store.getObject(kinds.PersistentVolume, volume)) ?? {};
      const { fromBackup: source, claimRef, allocation } = spec ?? {};
      if (!source || !claimRef || allocation?.node !== node || status?.provisioned) {
        deny(`${node} is not to restore that volume`);
      }
      const { namespace } = claimRef;
      const repository = source.policy
        ? await accessByPolicy(api, namespace, source)
        : await repositoryAccess(api, { namespace, source });
      return { repository, snapshot: source.snapshot };
    },
  });
}

import { create } from '@bufbuild/protobuf';
import { BackupAccessService } from '../../../../gen/berth/internal/v1/backup_access_pb.ts';
import { type BackupSource, BackupSourceSchema } from '../../../../gen/berth/v1/backup_target_pb.ts';
import { refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf } from '../../../../libs/model/resources/metadata.ts';
import { claimNamespaceOf, isBackupOver, reachesNamespace } from '../../../../libs/model/volumes/backup-runs.ts';
import { repositoryPath } from '../../../../libs/model/volumes/backups.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';
import { access } from '../../auth/access.ts';
import { deny, nodeNameOf } from '../../auth/credentials.ts';
import type { Needs } from '../../auth/guard.ts';
import type { Api } from '../../context.ts';
import { repositoryAccess } from './repository-access.ts';

/** A policy's Secret serves a restore only of what the policy backs up: its own target, in the claim's own namespace. */
async function secretNamespaceFor(store: Store, namespace: string, source: BackupSource): Promise<string> {
  if (source.policy === '') return namespace;
  const policy = await store.getObject(kinds.BackupPolicy, source.policy);
  const { to, secretName } = policy?.spec?.target ?? {};
  const isOwn = source.namespace === namespace && source.target?.to === to && source.target?.secretName === secretName;
  if (!policy || !isOwn || !reachesNamespace(policy, await store.getObject(kinds.Namespace, namespace))) {
    refuse(`there is no BackupPolicy ${source.policy} that backs up namespace ${namespace} to that target`);
  }
  return metaOf(policy).namespace;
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
      return {
        repository: await repositoryAccess(api, {
          namespace: await secretNamespaceFor(store, claimRef.namespace, source),
          source,
        }),
        snapshot: source.snapshot,
      };
    },
  });
}

import { create } from '@bufbuild/protobuf';
import { BackupAccessService } from '../../../../gen/berth/internal/v1/backup_access_pb.ts';
import { BackupSourceSchema } from '../../../../gen/berth/v1/backup_target_pb.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { keyOf, metaOf } from '../../../../libs/model/resources/metadata.ts';
import { claimNamespaceOf, isBackupOver } from '../../../../libs/model/volumes/backup-runs.ts';
import { access } from '../../auth/access.ts';
import { deny, nodeNameOf } from '../../auth/credentials.ts';
import type { Needs } from '../../auth/guard.ts';
import type { Api } from '../../context.ts';
import { repositoryAccess } from './repository-access.ts';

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
      return {
        repository: await repositoryAccess(api, { namespace, source }),
        volumeSnapshot: entry.volumeSnapshot?.uid,
        dataTime: backup.status?.dataTime,
        policy: policy && keyOf({ namespace, name: policy }),
        retention,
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
        repository: await repositoryAccess(api, { namespace: claimRef.namespace, source }),
        snapshot: source.snapshot,
      };
    },
  });
}

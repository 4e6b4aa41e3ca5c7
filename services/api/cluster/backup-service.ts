import { RecoveryService } from '../../../gen/berth/internal/v1/backup_pb.ts';
import { type Restore, RestoreSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { BackupService } from '../../../gen/berth/v1/backup_service_pb.ts';
import { fromBinary, toBinary } from '../../../libs/basics/codec/codec.ts';
import { refuse } from '../../../libs/basics/errors/berth-error.ts';
import { timestamp } from '../../../libs/model/resources/metadata.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import { put } from '../../../libs/transport/store/operations.ts';
import { isHeld, LAST_RESTORE } from '../../../libs/transport/store/restores.ts';
import { access } from '../auth/access.ts';
import type { Needs } from '../auth/guard.ts';
import type { Api } from '../context.ts';
import type { StreamBroker } from '../streams/stream-broker.ts';
import { listBackups } from '../streams/volumes/list-backups.ts';
import type { BackupWriter } from './backups/backup-file.ts';

const NAMES_SHOWN = 10;
const NOTHING_TO_RELEASE = 'no restore is waiting for release';

export function serveBackups(api: Api, { writeFile, broker }: { writeFile: BackupWriter; broker: StreamBroker }): void {
  const { server, store, channelTo } = api;
  const recovery = createClient(RecoveryService, channelTo('pod-source'));

  async function checkAllReported(remedy: string): Promise<void> {
    const awaited = ((await recovery.describe({})).report?.awaited ?? []).map(({ name }) => name);
    if (awaited.length === 0) return;
    const names = `${awaited.slice(0, NAMES_SHOWN).join(', ')}${awaited.length > NAMES_SHOWN ? ', …' : ''}`;
    refuse(`nothing is known yet of what runs on ${names}; wait, or use ${remedy}`);
  }

  async function updateRestore(
    change: (restore: Restore) => Promise<Restore> | Restore,
    ifNone: string,
  ): Promise<void> {
    const [entry] = await store.get([LAST_RESTORE]);
    if (!entry) refuse(ifNone);
    const next = await change(fromBinary(RestoreSchema, entry.value));
    await store.write([put({ ...LAST_RESTORE, ifRevision: entry.revision }, toBinary(RestoreSchema, next))]);
  }

  const needs: Needs<typeof BackupService> = {
    // Not "backups", which is the kind that tenants may write.
    createBackup: access('create', 'backups/file'),
    describeRestore: access('get', 'restores'),
    restoreVolumes: access('update', 'restores'),
    releaseRestore: access('update', 'restores'),
    resumeBackups: access('update', 'restores'),
  };
  server.add(BackupService, needs, {
    async *createBackup({ withoutSlugs }, { signal }) {
      for await (const data of writeFile({ withoutSlugs, signal })) yield { data };
    },
    describeRestore: async () => (await recovery.describe({})).report ?? {},
    async *restoreVolumes({ dryRun }, call) {
      // A node that has yet to report may have data that is newer than any backup.
      await checkAllReported('"berth restore --nodes-are-gone"');
      const { restoreVolumes } = await import('./backups/restore-volumes.ts');
      yield* restoreVolumes(api, { dryRun, list: (request) => listBackups(api, broker, request, call) });
    },
    async releaseRestore({ force }) {
      await updateRestore(async (restore) => {
        if (!isHeld(restore)) refuse(NOTHING_TO_RELEASE);
        if (!force) await checkAllReported('--force');
        return { ...restore, releaseTime: timestamp() };
      }, NOTHING_TO_RELEASE);
      return {};
    },
    async resumeBackups() {
      await updateRestore((restore) => ({ ...restore, heldTargets: [] }), 'this cluster has not been restored');
      return {};
    },
  });
}

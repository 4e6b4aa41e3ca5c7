import { ExportService, RecoveryService } from '../../../gen/berth/internal/v1/backup_pb.ts';
import { RestoreSchema } from '../../../gen/berth/internal/v1/stored_pb.ts';
import { BackupService } from '../../../gen/berth/v1/backup_service_pb.ts';
import { toBinary } from '../../../libs/basics/codec/codec.ts';
import { refuse } from '../../../libs/basics/errors/berth-error.ts';
import { packageVersion } from '../../../libs/basics/process/version.ts';
import { kinds } from '../../../libs/model/resources/kinds.ts';
import { listAll } from '../../../libs/model/resources/list-all.ts';
import { timestamp } from '../../../libs/model/resources/metadata.ts';
import { type RecordInit, writeBackup } from '../../../libs/transport/backup/file.ts';
import { createClient } from '../../../libs/transport/rpc/client.ts';
import { put } from '../../../libs/transport/store/operations.ts';
import { isHeld, LAST_RESTORE, readRestore } from '../../../libs/transport/store/restores.ts';
import type { Store } from '../../../libs/transport/store/store.ts';
import type { ClusterKeys } from '../../../libs/transport/trust/keys.ts';
import { access } from '../auth/access.ts';
import type { Needs } from '../auth/guard.ts';
import type { Api } from '../context.ts';
import { type BlobStore, isContentKey, keysNeededBy } from '../platform/blobs/blob-store.ts';
import { REFS } from '../platform/replication/ref-records.ts';
import { clusterIdOf } from '../resources/first-start.ts';

const NAMES_SHOWN = 10;

/** A slug is stored before the release that names it, so a listing made after the export misses none. */
async function* slugsIn(blobs: BlobStore, store: Store): AsyncIterable<RecordInit> {
  // A server that has just come back lists only the slugs that it had, and fetches the others on demand.
  const keys = new Set((await listAll(store, kinds.Release)).flatMap(keysNeededBy));
  for await (const { key } of blobs.list()) keys.add(key);
  for (const key of keys) {
    const content = isContentKey(key) && (await blobs.get(key));
    if (!content) continue;
    yield { case: 'slug', value: key };
    for await (const value of content) yield { case: 'data', value };
  }
}

export function serveBackups(api: Api, { keys, blobs }: { keys: ClusterKeys; blobs(): Promise<BlobStore> }): void {
  const { server, store, channelTo } = api;
  const storage = createClient(ExportService, channelTo('storage'));
  const recovery = createClient(RecoveryService, channelTo('pod-source'));

  async function* recordsOf(withoutSlugs: boolean, signal: AbortSignal): AsyncIterable<RecordInit> {
    const about = { time: timestamp(), berthVersion: packageVersion(), clusterId: await clusterIdOf(store) };
    let hasBegun = false;
    for await (const { revision, entries } of storage.export({}, { signal })) {
      if (!hasBegun) yield { case: 'header', value: { ...about, revision, keys: JSON.stringify(keys) } };
      hasBegun = true;
      // Repositories are not in a backup, and restored refs would set back those that a server still has.
      for (const value of entries) if (value.collection !== REFS) yield { case: 'entry', value };
    }
    if (!withoutSlugs) yield* slugsIn(await blobs(), store);
  }

  const needs: Needs<typeof BackupService> = {
    // Not "backups", which is the kind that tenants may write.
    createBackup: access('create', 'backups/file'),
    describeRestore: access('get', 'restores'),
    releaseRestore: access('update', 'restores'),
  };
  server.add(BackupService, needs, {
    async *createBackup({ withoutSlugs }, { signal }) {
      for await (const data of writeBackup(recordsOf(withoutSlugs, signal))) yield { data };
    },
    describeRestore: async () => (await recovery.describe({})).report ?? {},
    async releaseRestore({ force }) {
      const restore = await readRestore(store);
      if (!restore || !isHeld(restore)) refuse('no restore is waiting for release');
      const awaited = force ? [] : ((await recovery.describe({})).report?.awaited ?? []).map(({ name }) => name);
      if (awaited.length > 0) {
        const names = `${awaited.slice(0, NAMES_SHOWN).join(', ')}${awaited.length > NAMES_SHOWN ? ', …' : ''}`;
        refuse(`nothing is known yet of what runs on ${names}; wait, or use --force`);
      }
      await store.write([put(LAST_RESTORE, toBinary(RestoreSchema, { ...restore, releaseTime: timestamp() }))]);
      return {};
    },
  });
}

import { ExportService } from '../../../../gen/berth/internal/v1/backup_pb.ts';
import { packageVersion } from '../../../../libs/basics/process/version.ts';
import { kinds } from '../../../../libs/model/resources/kinds.ts';
import { listAll } from '../../../../libs/model/resources/list-all.ts';
import { timestamp } from '../../../../libs/model/resources/metadata.ts';
import { type RecordInit, writeBackup } from '../../../../libs/transport/backup/file.ts';
import { createClient } from '../../../../libs/transport/rpc/client.ts';
import type { Store } from '../../../../libs/transport/store/store.ts';
import type { ClusterKeys } from '../../../../libs/transport/trust/keys.ts';
import type { Api } from '../../context.ts';
import { type BlobStore, isContentKey, keysNeededBy } from '../../platform/blobs/blob-store.ts';
import { REFS } from '../../platform/replication/ref-records.ts';
import { clusterIdOf } from '../../resources/first-start.ts';

/** The bytes of a new backup file. */
export type BackupWriter = (options: { withoutSlugs?: boolean; signal: AbortSignal }) => AsyncIterable<Buffer>;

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

export function createBackupWriter(
  { store, channelTo }: Api,
  { keys, blobs }: { keys: ClusterKeys; blobs(): Promise<BlobStore> },
): BackupWriter {
  const storage = createClient(ExportService, channelTo('storage'));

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

  return ({ withoutSlugs = false, signal }) => writeBackup(recordsOf(withoutSlugs, signal));
}

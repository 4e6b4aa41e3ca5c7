import { rename, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type { BackupRecord } from '../../gen/berth/internal/v1/backup_pb.ts';
import { refuse } from '../../libs/basics/errors/berth-error.ts';
import { syncPath } from '../../libs/basics/files/durable-files.ts';
import { readIfPresent, writePrivateFile } from '../../libs/basics/files/private-files.ts';
import { homeFiles } from '../../libs/basics/process/home.ts';
import type { Logger } from '../../libs/basics/process/logger.ts';
import { damaged, readBackup } from '../../libs/transport/backup/file.ts';
import { type ClusterKeys, parseKeys } from '../../libs/transport/trust/keys.ts';
import { type BlobStore, digestIn, isContentKey, withSpooled } from '../../services/api/platform/blobs/blob-store.ts';
import { openBlobs } from '../../services/api/platform/blobs/open.ts';
import { openBackend } from '../../services/storage/backends/open.ts';
import { beginRestore, type RestoreWriter } from '../../services/storage/backup/restore.ts';
import type { StoreSettings } from '../../services/storage/settings.ts';
import type { BackupSource } from './backup-source.ts';
import { targetWrittenBy, withoutRepeats } from './no-repeats.ts';
import { type BackupSummary, verifyBackup } from './verify.ts';

interface RestoreOptions {
  readonly source: BackupSource;
  /** The caller must hold this folder's lock. */
  readonly home: string;
  /** Where the cluster's keys go, if not in the home folder. */
  readonly keysFile?: string;
  readonly store: StoreSettings;
  readonly slugStore?: string;
  readonly replace?: boolean;
  readonly minEpoch?: bigint;
  readonly log: Logger;
}

/** The files that tie a home folder to another cluster than the backup's. */
async function foreignFiles(home: string, keysFile: string, keys: ClusterKeys, clusterId: string): Promise<string[]> {
  const idFile = join(home, 'cluster.id');
  const [savedKeys, savedId] = await Promise.all([readIfPresent(keysFile), readIfPresent(idFile)]);
  return [
    ...(savedKeys && !savedKeys.includes(keys.secret) ? [keysFile] : []),
    ...(savedId && savedId.toString().trim() !== clusterId ? [idFile] : []),
  ];
}

/** Resolves to the backup targets that the records name. */
async function copyRecords(
  records: AsyncIterable<BackupRecord['kind']>,
  store: RestoreWriter,
  slugs: BlobStore,
  home: string,
): Promise<string[]> {
  const targets = new Set<string>();
  const source = records[Symbol.asyncIterator]();
  let next = await source.next();

  async function* content(): AsyncIterable<Uint8Array> {
    for (; !next.done && next.value.case === 'data'; next = await source.next()) yield next.value.value;
  }

  while (!next.done) {
    const record = next.value;
    next = await source.next();
    if (record.case === 'entry') {
      const entry = withoutRepeats(record.value);
      const target = targetWrittenBy(entry);
      if (target) targets.add(target);
      await store.add(entry);
    }
    if (record.case !== 'slug') continue;
    if (!isContentKey(record.value)) throw damaged(`${JSON.stringify(record.value)} is no name for a slug`);
    await withSpooled(home, content(), async ({ file, digest }) => {
      // A slug that was damaged before the backup must not replace a sound copy.
      if (digest === digestIn(record.value)) await slugs.put(record.value, file);
    });
  }
  return [...targets].sort();
}

/** Verifies the whole file before it writes. If it is interrupted, no Berth opens the store until it is rerun. */
export async function restoreBackup(options: RestoreOptions): Promise<BackupSummary> {
  const { source, home, log, minEpoch, replace = false, slugStore = '' } = options;
  const keysFile = options.keysFile || homeFiles.keys(home);
  const summary = await verifyBackup(source);
  const { header } = summary;
  if (!/^[\w-]+$/.test(header.clusterId)) throw damaged('it names no cluster');
  const keys = parseKeys(header.keys, source.name);
  const foreign = await foreignFiles(home, keysFile, keys, header.clusterId);
  if (foreign.length > 0 && !replace) refuse(`${foreign[0]} is of another cluster; --replace sets it aside`);

  const slugs = await openBlobs(home, slugStore, header.clusterId);
  const backend = await openBackend(options.store, { home, keys, log });
  try {
    const store = await beginRestore(backend, { keys, backup: header, replace, minEpoch });
    const targets = await copyRecords(readBackup(source.open()), store, slugs, home);
    // Another store may be encrypted with those keys, so they are not destroyed.
    for (const path of foreign) await rename(path, `${path}.replaced-${Date.now()}`);
    if (foreign.length > 0) await rm(homeFiles.adminToken(home), { force: true });
    for (const path of foreign) await syncPath(dirname(path));
    if (!(await readIfPresent(keysFile))) await writePrivateFile(keysFile, `${header.keys}\n`);
    await store.finish(targets);
  } finally {
    await backend.close();
  }
  return summary;
}

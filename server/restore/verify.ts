import { createHash, type Hash } from 'node:crypto';
import type { BackupHeader } from '../../gen/berth/internal/v1/backup_pb.ts';
import { type Release, ReleaseSchema } from '../../gen/berth/v1/app_pb.ts';
import { fromBinary } from '../../libs/basics/codec/codec.ts';
import { kinds } from '../../libs/model/resources/kinds.ts';
import { controllerOf, keyOf, metaOf } from '../../libs/model/resources/metadata.ts';
import { damaged, readBackup } from '../../libs/transport/backup/file.ts';
import { blobKeys, digestIn } from '../../services/api/platform/blobs/blob-store.ts';
import type { BackupSource } from './backup-source.ts';

export interface BackupSummary {
  readonly header: BackupHeader;
  readonly entries: number;
  readonly slugs: number;
  /** The deployed releases whose slug is missing from the backup, or damaged. */
  readonly incomplete: readonly string[];
}

function lacksSlug(release: Release, slugs: ReadonlySet<string>): boolean {
  const slug = release.status?.phase === 'Deployed' && release.status.build?.slug;
  return slug ? !slugs.has(blobKeys.of(controllerOf(metaOf(release))?.uid ?? '', slug)) : false;
}

/** Reads all of a backup, and fails unless it is whole. */
export async function verifyBackup(source: BackupSource): Promise<BackupSummary> {
  let header: BackupHeader | undefined;
  let entries = 0;
  const hashes = new Map<string, Hash>();
  let hash: Hash | undefined;
  const releases: Uint8Array[] = [];
  for await (const record of readBackup(source.open())) {
    if (record.case === 'header') header = record.value;
    if (record.case === 'slug') {
      hash = createHash('sha256');
      hashes.set(record.value, hash);
    }
    if (record.case === 'data') hash?.update(record.value);
    if (record.case !== 'entry') continue;
    entries++;
    if (record.value.collection === kinds.Release.collection) releases.push(Buffer.from(record.value.value));
  }
  if (header === undefined) throw damaged('it has no header');
  const slugs = new Set<string>();
  for (const [key, each] of hashes) if (digestIn(key) === `sha256:${each.digest('hex')}`) slugs.add(key);
  const incomplete = releases.map((value) => fromBinary(ReleaseSchema, value)).filter((each) => lacksSlug(each, slugs));
  return { header, entries, slugs: slugs.size, incomplete: incomplete.map((release) => keyOf(metaOf(release))) };
}

export function describeBackup({ header, entries, slugs }: BackupSummary): string {
  const counts = `${entries} records and ${slugs} ${slugs === 1 ? 'file' : 'files'} of apps`;
  return `the backup of ${header.time} (revision ${header.revision}, ${counts})`;
}

import type { Command } from 'commander';
import { invalid } from '../../libs/basics/errors/berth-error.ts';
import { readIfPresent } from '../../libs/basics/files/private-files.ts';
import type { BackupSource } from '../../server/restore/backup-source.ts';
import { findBackup } from '../../server/restore/find-backup.ts';
import { PASSPHRASE_FLAG, readPassphrase } from './passphrase.ts';

export interface SourceFlags {
  readonly passphraseFile?: string;
  readonly snapshot?: string;
  readonly bucketCa?: string;
}

/** The variables that hold a bucket's keys. */
export const BUCKET_KEYS = ['AWS_ACCESS_KEY_ID', 'AWS_SECRET_ACCESS_KEY', 'AWS_SESSION_TOKEN'];

export function addSourceOptions(command: Command): Command {
  return command
    .option(PASSPHRASE_FLAG, "the file that holds the backup's passphrase (or use $BERTH_PASSPHRASE)")
    .option('--snapshot <id>', "in a folder or a bucket: restic's id of the backup (default: the newest)")
    .option(
      '--bucket-ca <file>',
      "the authority of the bucket's certificate, if it is private (or use $AWS_CA_BUNDLE)",
    );
}

/** The backup that `berth restore` or `berth up --restore` names. */
export async function readSource(from: string, flags: SourceFlags): Promise<BackupSource> {
  const { passphraseFile, snapshot, bucketCa = process.env.AWS_CA_BUNDLE } = flags;
  const [accessKeyId = '', secretAccessKey = '', sessionToken = ''] = BUCKET_KEYS.map((name) => process.env[name]);
  const certificate = bucketCa ? (await readIfPresent(bucketCa))?.toString() : '';
  if (certificate === undefined) invalid(`the bucket's CA: there is no file ${bucketCa}`);
  const bucket = {
    accessKeyId,
    secretAccessKey,
    sessionToken,
    region: process.env.AWS_REGION || (process.env.AWS_DEFAULT_REGION ?? ''),
    certificate,
  };
  return findBackup(from, { passphrase: await readPassphrase(passphraseFile), snapshot, bucket });
}

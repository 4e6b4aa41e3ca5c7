import { stat } from 'node:fs/promises';
import { resolve } from 'node:path';
import { invalid } from '../../libs/basics/errors/berth-error.ts';
import { type BackupSource, backupInFile, type SourceOptions } from './backup-source.ts';

/** `from` is a file, or the folder or bucket to which a BackupPolicy sent the control plane. */
export async function findBackup(from: string, options: SourceOptions): Promise<BackupSource> {
  const found = await stat(from).catch(() => undefined);
  if (found ? found.isDirectory() : /^(s3:|https?:\/\/)/.test(from)) {
    return (await import('./repository-source.ts')).backupInRepository(found ? resolve(from) : from, options);
  }
  if (options.snapshot !== undefined) invalid('--snapshot goes with a folder or a bucket, not with a file');
  return backupInFile(from, options.passphrase);
}

import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { BerthError } from '../../libs/basics/errors/berth-error.ts';
import { decrypted } from '../../libs/transport/backup/passphrase.ts';
import type { Credentials } from '../../libs/transport/restic/access.ts';

const READ_BYTES = 1024 * 1024;

/** A backup file, which is read once to verify it and again to restore it. */
export interface BackupSource {
  /** For messages. */
  readonly name: string;
  /** Its bytes, decrypted. */
  open(): AsyncIterable<Uint8Array>;
}

export interface SourceOptions {
  readonly passphrase?: string;
  /** In a repository: the start of restic's id. Left out, the newest. */
  readonly snapshot?: string;
  readonly bucket?: Omit<Credentials, 'passphrase'>;
}

export function backupInFile(file: string, passphrase?: string): BackupSource {
  return {
    name: file,
    async *open() {
      const found = await stat(file).catch(() => undefined);
      // A pipe cannot be read twice.
      if (!found?.isFile())
        throw new BerthError('NotFound', found ? `${file} is not a file` : `there is no file ${file}`);
      yield* decrypted(createReadStream(file, { highWaterMark: READ_BYTES }), passphrase);
    },
  };
}

import { existsSync } from 'node:fs';
import { rename } from 'node:fs/promises';
import { join } from 'node:path';
import { refuse } from '../../libs/basics/errors/berth-error.ts';
import { homeFiles } from '../../libs/basics/process/home.ts';
import type { Logger } from '../../libs/basics/process/logger.ts';
import { type ClusterKeys, parseKeys } from '../../libs/transport/trust/keys.ts';
import type { StoreSettings } from '../../services/storage/settings.ts';
import { openKeys } from '../bus-and-keys.ts';
import type { BackupSource } from '../restore/backup-source.ts';
import { restoreBackup } from '../restore/restore.ts';
import { describeBackup, verifyBackup } from '../restore/verify.ts';

interface Options {
  readonly home: string;
  readonly keys: string;
  readonly slugStore: string;
  readonly log: Logger;
}

/** A verified backup. Its keys are needed before the restore, since etcd's certificate is issued from them. */
interface CheckedBackup {
  readonly keys: ClusterKeys;
  restoreInto(store: StoreSettings): Promise<void>;
}

export async function checkBackup(source: BackupSource, options: Options): Promise<CheckedBackup> {
  const { home, keys: keysFile, slugStore, log } = options;
  const summary = await verifyBackup(source);
  const keys = parseKeys(summary.header.keys, source.name);
  if (existsSync(keysFile || homeFiles.keys(home)) && (await openKeys(home, keysFile)).secret !== keys.secret) {
    refuse(`${home} belongs to another cluster than ${source.name}; use another BERTH_HOME`);
  }
  return {
    keys,
    async restoreInto(store) {
      await restoreBackup({ source, home, keysFile, store, slugStore, log });
      const lmdb = join(home, 'storage');
      if (existsSync(lmdb)) await rename(lmdb, `${lmdb}.replaced-${Date.now()}`);
      console.error(`Restored ${describeBackup(summary)}.`);
    },
  };
}

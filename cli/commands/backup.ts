import { existsSync } from 'node:fs';
import { stat } from 'node:fs/promises';
import type { Command } from 'commander';
import { BackupService } from '../../gen/berth/v1/backup_service_pb.ts';
import { BerthError, invalid } from '../../libs/basics/errors/berth-error.ts';
import { writeFlushed } from '../../libs/basics/files/durable-files.ts';
import { encrypted } from '../../libs/transport/backup/passphrase.ts';
import { backupInFile } from '../../server/restore/backup-source.ts';
import { type BackupSummary, describeBackup, verifyBackup } from '../../server/restore/verify.ts';
import { withService } from '../connection/session.ts';
import { addExamples } from '../options/common.ts';
import { PASSPHRASE_FLAG, readPassphrase } from '../options/passphrase.ts';
import { replaceOutput } from '../output/file.ts';

interface Options {
  readonly passphraseFile?: string;
  readonly withoutSlugs?: boolean;
  readonly overwrite?: boolean;
  readonly verify?: boolean;
}

/** The file gets its name only once it has been flushed and verified, so a failure leaves an older backup intact. */
function save(file: string, chunks: AsyncIterable<Uint8Array>, passphrase: string | undefined): Promise<BackupSummary> {
  return replaceOutput(file, async (draft) => {
    await writeFlushed(draft, passphrase === undefined ? chunks : encrypted(chunks, passphrase));
    return verifyBackup(backupInFile(draft, passphrase));
  });
}

async function backUp(file: string, { passphraseFile, withoutSlugs, overwrite, verify }: Options): Promise<void> {
  const passphrase = await readPassphrase(passphraseFile);
  if (verify)
    return console.log(`${file} is whole: ${describeBackup(await verifyBackup(backupInFile(file, passphrase)))}`);
  if (file === '-' || (existsSync(file) && !(await stat(file)).isFile())) {
    invalid(`a backup is written to a file and read back, which ${file} cannot be`);
  }
  if (existsSync(file) && !overwrite) throw new BerthError('AlreadyExists', `${file} exists; --overwrite replaces it`);
  const summary = await withService(BackupService, (backups) => {
    async function* chunks(): AsyncIterable<Uint8Array> {
      for await (const { data } of backups.createBackup({ withoutSlugs })) yield data;
    }
    return save(file, chunks(), passphrase);
  });
  console.log(`Wrote ${describeBackup(summary)} to ${file}`);
  if (!withoutSlugs && summary.incomplete.length > 0) {
    const damaged = summary.incomplete.join(', ');
    console.error(`warning: the slugs of ${damaged} are missing or damaged; deploy that code again`);
  }
  if (passphrase === undefined) console.error("It holds the cluster's keys and every Secret, and is not encrypted.");
}

export function register(program: Command): void {
  const command = program
    .command('backup')
    .summary("Save the cluster's state and keys to a file.")
    .description(
      "Saves the store as of one moment, the cluster's keys and apps' slugs, while the cluster runs. " +
        "Volumes' data and git repositories are not included.",
    )
    .argument('<file>', 'made readable by its owner alone')
    .option(PASSPHRASE_FLAG, 'encrypt it with the passphrase in this file (or in $BERTH_PASSPHRASE)')
    .option('--without-slugs', 'leave out the slug store, if that is kept safe another way')
    .option('--overwrite', 'replace the file if it exists')
    .option('--verify', 'make no backup, and check that the file is a whole one')
    .action(backUp);
  addExamples(
    command,
    'berth backup monday.backup --passphrase-file ~/passphrase',
    'berth backup monday.backup --verify',
  );
}

import { toJson } from '@bufbuild/protobuf';
import { type Command, InvalidArgumentError } from 'commander';
import {
  BackupService,
  type DescribeRestoreResponse,
  DescribeRestoreResponseSchema,
} from '../../gen/berth/v1/backup_service_pb.ts';
import { homeOf } from '../../libs/basics/process/home.ts';
import { createLogger } from '../../libs/basics/process/logger.ts';
import { takeProcessLock } from '../../libs/basics/process/process-lock.ts';
import { switchSetting, textSetting } from '../../libs/basics/process/settings.ts';
import { keyOf } from '../../libs/model/resources/metadata.ts';
import { UP_LOCK } from '../../server/lifecycle/shutdown.ts';
import { describeBackup } from '../../server/restore/verify.ts';
import { checkClosed } from '../../server/settings.ts';
import { settings as apiSettings } from '../../services/api/settings.ts';
import { settings as storeSettings } from '../../services/storage/settings.ts';
import { withService } from '../connection/session.ts';
import { addExamples, formatOption } from '../options/common.ts';
import { PASSPHRASE_FLAG, readPassphrase } from '../options/passphrase.ts';
import { addSettings, readSettings } from '../options/settings.ts';
import { formatTable } from '../output/table.ts';

const targetSettings = {
  ...storeSettings,
  slugStore: apiSettings.slugStore,
  keys: textSetting("where the cluster's keys go (default: cluster.keys in the home folder)", 'file'),
  insecure: switchSetting('allow a store beyond loopback that has no TLS'),
};

interface Options {
  readonly passphraseFile?: string;
  readonly replace?: boolean;
  readonly minEpoch?: bigint;
  readonly status?: boolean;
  readonly release?: boolean;
  readonly force?: boolean;
  readonly output?: string;
}

function epochOption(text: string): bigint {
  if (/^\d{1,15}$/.test(text)) return BigInt(text);
  throw new InvalidArgumentError('expected the number that "berth restore --status" gave');
}

async function restore(file: string, { passphraseFile, replace, minEpoch }: Options, command: Command): Promise<void> {
  const { keys: keysFile, slugStore, insecure, ...store } = readSettings(command, targetSettings);
  checkClosed({ insecure }, store.store);
  const passphrase = await readPassphrase(passphraseFile);
  const { restoreBackup } = await import('../../server/restore/restore.ts');
  const [home, log] = [homeOf(), createLogger({ level: 'error' })];
  const whenHeld = `Berth is running in ${home}; SIGTERM stops it and leaves its pods`;
  const lock = await takeProcessLock(home, UP_LOCK, whenHeld);
  try {
    const summary = await restoreBackup({ file, passphrase, home, keysFile, store, slugStore, replace, minEpoch, log });
    console.log(`Restored ${describeBackup(summary)} to ${store.store || home}`);
    console.error('Start Berth on it. It stays paused: see "berth restore --status", then "berth restore --release".');
  } finally {
    await lock.release();
  }
}

function printReport(report: DescribeRestoreResponse, output: string | undefined): void {
  if (output === 'json') {
    const json = toJson(DescribeRestoreResponseSchema, report, { alwaysEmitImplicit: true });
    console.log(JSON.stringify(json, undefined, 2));
    return;
  }
  const { backupTime, restoreTime, releaseTime, awaited, findings } = report;
  const state = releaseTime ? `released at ${releaseTime}` : 'controllers, placement, commands and reclaim are paused';
  console.log(`The backup of ${backupTime} was restored at ${restoreTime}; ${state}.`);
  const rows = [...awaited, ...findings].map((each) => [each.kind, keyOf(each), each.node || '<none>', each.outcome]);
  if (rows.length === 0) console.log('Every node has reported, and has nothing that the backup lacks.');
  else process.stdout.write(formatTable(['KIND', 'NAME', 'NODE', releaseTime ? 'OUTCOME' : 'ON RELEASE'], rows));
}

function reportAndRelease({ release, force, output }: Options): Promise<void> {
  return withService(BackupService, async (backups) => {
    printReport(await backups.describeRestore({}), output);
    if (!release) return;
    await backups.releaseRestore({ force });
    console.error('Released.');
  });
}

export function register(program: Command): void {
  const command = program
    .command('restore')
    .summary('Put a backup into a store, then review and release it.')
    .description(
      'With a file, writes it into a store that no Berth is running on, of any back end. Berth then starts paused: ' +
        '--status shows the pods and volumes that are newer than the backup, and --release ends the pause.',
    )
    .argument('[file]', 'from "berth backup"')
    .option(PASSPHRASE_FLAG, "the file that holds the backup's passphrase (or use $BERTH_PASSPHRASE)")
    .option('--replace', "discard what the store holds, and set another cluster's keys aside")
    .option('--min-epoch <n>', "when --status asks for it, because this machine's clock is behind", epochOption)
    .option('--status', 'show what the nodes have that the backup had not, and what a release does to it')
    .option('--release', 'show the same, and end the pause')
    .option('--force', 'release although some nodes have not reported')
    .addOption(formatOption('in place of a table'))
    .action((file: string | undefined, options: Options) => {
      if ([file !== undefined, options.status, options.release].filter(Boolean).length !== 1) {
        command.error('error: give a file, --status or --release');
      }
      if (options.force && !options.release)
        command.error('error: --force goes with --release; a file takes --replace');
      return file === undefined ? reportAndRelease(options) : restore(file, options, command);
    });
  addSettings(command, 'Where to restore to', targetSettings);
  addExamples(
    command,
    'berth restore monday.backup --store etcd://127.0.0.1:2379',
    'berth restore --status',
    'berth restore --release',
  );
}

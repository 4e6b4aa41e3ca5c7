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
import { printable } from '../../libs/basics/text/wording.ts';
import { keyOf } from '../../libs/model/resources/metadata.ts';
import { someOf } from '../../libs/transport/service/doctor-findings.ts';
import { UP_LOCK } from '../../server/lifecycle/shutdown.ts';
import { describeBackup } from '../../server/restore/verify.ts';
import { checkClosed } from '../../server/settings.ts';
import { settings as apiSettings } from '../../services/api/settings.ts';
import { settings as storeSettings } from '../../services/storage/settings.ts';
import { withClient, withService } from '../connection/session.ts';
import { addSourceOptions, readSource, type SourceFlags } from '../options/backup-source.ts';
import { addExamples, formatOption } from '../options/common.ts';
import { addSettings, readSettings } from '../options/settings.ts';
import { formatTable } from '../output/table.ts';
import { deleteGoneNodes, restoreVolumes } from '../volumes/recovery.ts';

const targetSettings = {
  ...storeSettings,
  slugStore: apiSettings.slugStore,
  keys: textSetting("where the cluster's keys go (default: cluster.keys in the home folder)", 'file'),
  insecure: switchSetting('allow a store beyond loopback that has no TLS'),
};

interface Options extends SourceFlags {
  readonly replace?: boolean;
  readonly minEpoch?: bigint;
  readonly status?: boolean;
  readonly nodesAreGone?: boolean;
  readonly volumes?: boolean;
  readonly yes?: boolean;
  readonly release?: boolean;
  readonly resumeBackups?: boolean;
  readonly force?: boolean;
  readonly output?: string;
}

function epochOption(text: string): bigint {
  if (/^\d{1,15}$/.test(text)) return BigInt(text);
  throw new InvalidArgumentError('expected the number that "berth restore --status" gave');
}

async function restore(from: string, options: Options, command: Command): Promise<void> {
  const { replace, minEpoch } = options;
  const { keys: keysFile, slugStore, insecure, ...store } = readSettings(command, targetSettings);
  checkClosed({ insecure }, store.store);
  const source = await readSource(from, options);
  const { restoreBackup } = await import('../../server/restore/restore.ts');
  const [home, log] = [homeOf(), createLogger({ level: 'error' })];
  const whenHeld = `Berth is running in ${home}; SIGTERM stops it and leaves its pods`;
  const lock = await takeProcessLock(home, UP_LOCK, whenHeld);
  try {
    const summary = await restoreBackup({ source, home, keysFile, store, slugStore, replace, minEpoch, log });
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

function warnOfHeld(targets: readonly string[]): void {
  if (targets.length === 0) return;
  console.error(
    `warning: NO BACKUPS ARE MADE to ${someOf(targets.map(printable))}, which the cluster that was backed up may still use.\n` +
      'If this cluster replaces that one, run "berth restore --resume-backups". In a drill, do not.',
  );
}

function reportAndRelease({ status, release, resumeBackups, force, output }: Options): Promise<void> {
  return withService(BackupService, async (backups) => {
    // Before the release, so that no Backup fails on the hold.
    if (resumeBackups) {
      await backups.resumeBackups({});
      console.error('Backups are resumed.');
    }
    if (!status && !release) return;
    const report = await backups.describeRestore({});
    printReport(report, output);
    if (release) {
      await backups.releaseRestore({ force });
      console.error('Released.');
    }
    warnOfHeld(report.heldTargets);
  });
}

export function register(program: Command): void {
  const command = program
    .command('restore')
    .summary('Put a backup into a store, then review and release it.')
    .description(
      'Writes a backup into a store that no Berth is running on, of any back end. Berth then starts paused: ' +
        '--status shows the pods and volumes that are newer than the backup, and --release ends the pause. ' +
        'If machines were lost with their disks, use --nodes-are-gone and then --volumes before the release.',
    )
    .argument('[from]', 'a file from "berth backup", or the folder or bucket that a BackupPolicy sends to');
  addSourceOptions(command)
    .option('--replace', "discard what the store holds, and set another cluster's keys aside")
    .option('--min-epoch <n>', "when --status asks for it, because this machine's clock is behind", epochOption)
    .option('--status', 'show what the nodes have that the backup had not, and what a release does to it')
    .option('--release', 'show the same, and end the pause')
    .option('--resume-backups', 'your word that this cluster replaces the old one: lets it write to its backup targets')
    .option('--nodes-are-gone', 'your word that the nodes not heard from since the restore are lost: deletes them')
    .option('--volumes', 'preview giving each claim whose data is lost its newest backup')
    .option('--yes', 'with --volumes: really do it')
    .option('--force', 'release although some nodes have not reported')
    .addOption(formatOption('in place of a table'))
    .action((from: string | undefined, options: Options) => {
      const { status, nodesAreGone, volumes, release, resumeBackups, yes = false } = options;
      if ([from !== undefined, status, nodesAreGone, volumes, release || resumeBackups].filter(Boolean).length !== 1) {
        command.error(
          'error: give one of a backup, --status, --nodes-are-gone, --volumes, --release or --resume-backups',
        );
      }
      if (yes && !volumes) command.error('error: --yes goes with --volumes');
      if (options.snapshot !== undefined && from === undefined) command.error('error: --snapshot goes with a backup');
      if (options.output && (nodesAreGone || volumes || (resumeBackups && !release)))
        command.error('error: --output goes with --status or --release');
      if (options.force && !options.release)
        command.error('error: --force goes with --release; a file takes --replace');
      if (nodesAreGone) return withClient(deleteGoneNodes);
      if (volumes) return withClient((client) => restoreVolumes(client, { dryRun: !yes }));
      return from === undefined ? reportAndRelease(options) : restore(from, options, command);
    });
  addSettings(command, 'Where to restore to', targetSettings);
  addExamples(
    command,
    'berth restore monday.backup --store etcd://127.0.0.1:2379',
    'berth restore s3:https://s3.example.com/backups --passphrase-file ~/passphrase',
    'berth restore --status',
    'berth restore --volumes',
    'berth restore --release --resume-backups',
  );
}

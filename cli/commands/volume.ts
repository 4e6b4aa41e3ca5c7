import type { Command } from 'commander';
import { VolumeService } from '../../gen/berth/v1/volume_service_pb.ts';
import { withClient, withService } from '../connection/session.ts';
import { addExamples, addNamespaceOption } from '../options/common.ts';
import { PASSPHRASE_FLAG } from '../options/passphrase.ts';
import { copiesOption, durationOption, secondsOption, sizeOption } from '../options/values.ts';
import { replaceFromBackup, restoreBackup, type SourceOptions } from '../volumes/backup-restores.ts';
import { type BackupOptions, backUpClaim, type ListOptions, showBackups } from '../volumes/backups.ts';
import { createClaim, growClaim, type NewClaimOptions, restoreSnapshot, takeSnapshot } from '../volumes/claims.ts';
import { type CopiesOptions, setCopies, showCopies } from '../volumes/copies.ts';
import { exportVolume, importVolume, openInput } from '../volumes/export-import.ts';
import { type FailoverOptions, failOver } from '../volumes/failover.ts';
import { listVolumes } from '../volumes/list.ts';
import { cancelMove, type MoveOptions, moveVolume } from '../volumes/moves.ts';

interface Common {
  readonly namespace: string;
  readonly timeout?: number;
}

function add(parent: Command, usage: string, description: string, ...examples: string[]): Command {
  const command = addNamespaceOption(parent.command(usage).description(description));
  return addExamples(command, ...examples.map((example) => `berth volume ${command.name()} ${example}`.trim()));
}

const addWaitOption = (command: Command): Command =>
  command.option('--timeout <duration>', 'stop waiting after this long; the work goes on', durationOption);

const addNewClaimOptions = (command: Command): Command =>
  addWaitOption(command)
    .option('--node <name>', 'make the volume on this node now, and not when a pod first needs it')
    .option('--class <name>', 'its StorageClass');

function addLifeCycle(parent: Command): void {
  add(parent, 'list', 'Show volumes, where they are and how they fare.', '-A')
    .alias('ls')
    .option('-A, --all-namespaces', 'in every namespace')
    .action(({ namespace, allNamespaces }: Common & { allNamespaces?: boolean }) =>
      withClient((client) => listVolumes(client, allNamespaces ? undefined : namespace)),
    );
  addNewClaimOptions(add(parent, 'create <claim>', 'Make a claim.', 'scratch --size 10Gi --node n17'))
    .requiredOption('--size <quantity>', 'such as 10Gi', sizeOption)
    .option('--block', 'a raw device, with no file system')
    .action(async (claim: string, options: NewClaimOptions) => {
      await withClient((client) => createClaim(client, claim, options));
      console.log(`persistentvolumeclaim/${claim} created`);
    });
  addWaitOption(add(parent, 'grow <claim>', 'Make a volume larger while it is in use.', 'data-db-0 400Gi'))
    .argument('<size>', 'the new size', sizeOption)
    .action(async (name: string, size: string, options: Common) => {
      await withClient((client) => growClaim(client, { ...options, name }, size));
      console.log(`persistentvolumeclaim/${name} is ${size}`);
    });
  const snapshot = 'Copy a volume as it is now, in the same pool. A snapshot is lost with its disk: it is no backup.';
  addWaitOption(add(parent, 'snapshot <claim> <snapshot>', snapshot, 'data-db-0 before-upgrade')).action(
    async (claim: string, name: string, options: Common) => {
      await withClient((client) => takeSnapshot(client, { ...options, name: claim }, name));
      console.log(`volumesnapshot/${name} is ready`);
    },
  );
}

function addMoves(parent: Command): void {
  const move = 'Take a volume to another node, with its pods and their other volumes.';
  addWaitOption(add(parent, 'move <claim>', move, 'data-db-0', 'data-db-0 --to n18 --bandwidth 100Mi'))
    .option('--to <node>', 'default: a node that has room and suits its pods')
    .option('--bandwidth <quantity>', 'most bytes a second to copy', sizeOption)
    .option('--max-pause <duration>', 'longest last copy to stop a pod for (default: 60s)', secondsOption)
    .option('--force', 'also stop a pod that nothing would replace')
    .option('--detach', 'return once it has started')
    .action((name: string, { namespace, ...options }: Common & MoveOptions) =>
      withClient((client) => moveVolume(client, { namespace, name }, options)),
    );
  addWaitOption(add(parent, 'cancel <claim>', "Cancel a volume's move, a drain's included.", 'data-db-0')).action(
    (name: string, { namespace, timeout }: Common) =>
      withClient((client) => cancelMove(client, { namespace, name }, timeout)),
  );
}

function addReplicas(parent: Command): void {
  const copies = "Keep a volume on this many nodes, or show its copies' ages.";
  addWaitOption(add(parent, 'copies <claim>', copies, 'data-db-0 2', 'data-db-0'))
    .argument('[n]', 'copies in all, the primary one included', copiesOption)
    .option('--detach', 'do not wait until the replicas are whole')
    .action((name: string, wanted: number | undefined, { namespace, ...options }: Common & CopiesOptions) =>
      withClient((client) =>
        wanted ? setCopies(client, { namespace, name }, wanted, options) : showCopies(client, { namespace, name }),
      ),
    );
  const failover = 'Promote a replica, after saying how old it is. A healthy volume is moved, which loses nothing.';
  addWaitOption(add(parent, 'failover <claim>', failover, 'data-db-0 --dry-run', 'data-db-0 --node-is-gone'))
    .option('--to <node>', "default: the newest replica's")
    .option('--node-is-gone', "your word that the volume's silent node is off, so that nothing is waited for")
    .option('--dry-run', 'only say what would be lost')
    .option('--yes', 'do not ask first on a terminal')
    .action((name: string, { namespace, ...options }: Common & FailoverOptions) =>
      withClient((client) => failOver(client, { namespace, name }, options)),
    );
}

const addCredentialOptions = (command: Command): Command =>
  command
    .option(PASSPHRASE_FLAG, "the repository's passphrase (or use $BERTH_PASSPHRASE); a bucket's keys come from $AWS_…")
    .option('--secret <name>', 'in place of those: a Secret that holds them');

const addBackupSourceOptions = (command: Command): Command =>
  addCredentialOptions(
    command.option('--from-backup [folder|url]', "where the backups are (default: the policy's target)"),
  ).option('--snapshot <id>', 'which backup (default: the newest)');

function checkBackupSource(command: Command, { fromBackup, passphraseFile, secret, snapshot }: SourceOptions): void {
  if (!fromBackup && (passphraseFile ?? secret ?? snapshot)) {
    command.error('error: --passphrase-file, --secret and --snapshot go with --from-backup');
  }
}

function addBackups(parent: Command): void {
  const examples = [
    'data-db-0 --to /mnt/backups --passphrase-file key',
    'data-db-0 --to s3:https://host/bucket --secret s3',
  ];
  const backup = add(parent, 'backup <claim>', 'Back a volume up with restic, from a snapshot.', ...examples);
  addCredentialOptions(backup.option('--to <folder|url>', "a folder on its node, or a bucket (default: its policy's)"));
  addWaitOption(backup)
    .option('--detach', 'return once it has started')
    .action((name: string, options: BackupOptions) => withClient((client) => backUpClaim(client, name, options)));
  const list = add(
    parent,
    'backups <claim>',
    "List a claim's backups.",
    'data-db-0',
    'shop/data-db-0 --from /mnt/backups --passphrase-file key',
  );
  addCredentialOptions(list.option('--from <folder|url>', "where they are (default: the policy's target)"))
    .option('--node <name>', "the node that reads them (default: the claim's, or any)")
    .action((name: string, options: ListOptions) => withClient((client) => showBackups(client, name, options)));
}

function addRestores(parent: Command): void {
  const examples = ['nightly copy --node n18', 'shop/data-db-0 copy --from-backup /mnt/backups --passphrase-file key'];
  const from = "Make a claim from a snapshot, or from a claim's backup in any cluster.";
  const restore = addBackupSourceOptions(
    addNewClaimOptions(add(parent, 'restore <source> <new-claim>', from, ...examples)),
  ).option('--size <quantity>', "default: the snapshot's or the backup's", sizeOption);
  restore.action(async (name: string, claim: string, options: NewClaimOptions & SourceOptions) => {
    checkBackupSource(restore, options);
    await withClient((client) => (options.fromBackup ? restoreBackup : restoreSnapshot)(client, name, claim, options));
    console.log(`persistentvolumeclaim/${claim} ${options.node ? 'restored' : 'is restored when a pod first uses it'}`);
  });
  const description = 'Give a claim another volume, as when its node is gone for good. The old one is retained.';
  const replace: Command = add(
    parent,
    'replace <claim>',
    description,
    'data-db-0 --with restored --node-is-gone',
    'data-db-0 --from-backup',
  )
    .option('--with <claim>', "take over this claim's volume, and remove that claim")
    .option('--empty', 'start with a new, empty volume');
  addBackupSourceOptions(replace).option(
    '--node-is-gone',
    "your word that the volume's silent node is off, so its pod is not waited for",
  );
  replace.action(
    async (claim: string, options: SourceOptions & { with?: string; empty?: boolean; nodeIsGone?: boolean }) => {
      const { namespace, with: withClaim, empty, fromBackup, nodeIsGone } = options;
      if ([withClaim, empty, fromBackup].filter(Boolean).length !== 1)
        replace.error('error: give either --with, --empty or --from-backup');
      checkBackupSource(replace, options);
      const { retainedVolume } = await (fromBackup
        ? withClient((client) => replaceFromBackup(client, claim, options))
        : withService(VolumeService, (volumes) => volumes.replaceVolume({ namespace, claim, withClaim, nodeIsGone })));
      console.log(`persistentvolumeclaim/${claim} replaced; its old volume ${retainedVolume} is retained`);
    },
  );
}

function addArchives(parent: Command): void {
  const out = 'Write a snapshot, or a claim that no pod is using, as a tar archive; a block volume as its bytes.';
  const exporting: Command = add(
    parent,
    'export <name>',
    out,
    'data-db-0 -f db.tar',
    'nightly --snapshot | gzip > db.tgz',
  )
    .option('--snapshot', "the name is a snapshot's")
    .option('-f, --file <path>', 'where to write it', '-');
  exporting.action((value: string, { namespace, snapshot, file }: Common & { snapshot?: boolean; file: string }) => {
    if (file === '-' && process.stdout.isTTY) exporting.error('error: give --file, or redirect the output');
    const source = { case: snapshot ? 'snapshot' : 'claim', value } as const;
    return withClient((client) => exportVolume(client, { namespace, source }, file));
  });
  add(parent, 'import <claim>', 'Fill the empty volume of a claim that no pod is using.', 'restored -f db.tar')
    .requiredOption('-f, --file <path>', 'what export wrote, or any tar archive; - for standard input')
    .action(async (name: string, { namespace, file }: Common & { file: string }) => {
      await withClient(async (client) => importVolume(client, { namespace, name }, await openInput(file)));
      console.log(`persistentvolumeclaim/${name} imported`);
    });
}

export function register(program: Command): void {
  const parent = program.command('volume').description('Grow, snapshot, move, replicate and back up volumes.');
  addExamples(parent, 'berth volume list', 'berth volume move data-db-0 --to n18');
  addLifeCycle(parent);
  addMoves(parent);
  addReplicas(parent);
  addBackups(parent);
  addRestores(parent);
  addArchives(parent);
}

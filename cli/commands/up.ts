import type { Command } from 'commander';
import { homeOf } from '../../libs/basics/process/home.ts';
import { flagOf, type Settings, type ValuesOf } from '../../libs/basics/process/settings.ts';
import { readServerState } from '../../server/fleet/server-file.ts';
import { serverSettings } from '../../server/fleet/settings.ts';
import { detach } from '../../server/lifecycle/detach.ts';
import { runCluster, type UpOptions, upSettings } from '../../server/run/up.ts';
import { controlPlane, perMachine } from '../../server/services.ts';
import { checkClosed } from '../../server/settings.ts';
import { addSourceOptions, BUCKET_KEYS, readSource } from '../options/backup-source.ts';
import { addExamples } from '../options/common.ts';
import { warnOfOtherContext } from '../options/context.ts';
import { addSettings, readSettings } from '../options/settings.ts';
import { reportFailure } from '../output/failure.ts';

const services = Object.entries<{ settings: Settings }>({ ...controlPlane, ...perMachine });

/** The router's ports follow the API's, so that one flag moves a whole cluster. */
function portsAfter(port: number): Record<string, string> {
  const offset = (by: number): string => String(port === 0 || port + by > 65_535 ? 0 : port + by);
  return { httpPort: offset(1), httpsPort: offset(43) };
}

async function checkServerFlags(command: Command, home: string): Promise<void> {
  const given = (key: string): boolean => command.opts()[key] !== undefined;
  const { listen, etcd, join } = readSettings(command, serverSettings);
  const ofRestore = ['passphraseFile', 'snapshot', 'bucketCa'].find(given);
  if (ofRestore && !given('restore')) command.error(`error: ${flagOf(ofRestore)} goes with --restore`);
  if (listen !== '') {
    if (given('host') || given('advertise')) command.error('error: --listen takes the place of --host and --advertise');
    return;
  }
  const stray = etcd ? 'etcd' : join ? 'join' : ['forceAlone', 'restore', 'nodeName'].find(given);
  if (stray) command.error(`error: ${flagOf(stray)} needs --listen`);
  const saved = await readServerState(home);
  if (saved) command.error(`error: ${home} belongs to server ${saved.name}; add --listen ${saved.host}`);
}

async function up(command: Command): Promise<void> {
  const { listen } = readSettings(command, serverSettings);
  const values = { ...readSettings(command, upSettings), ...(listen && { host: listen, advertise: '', tls: true }) };
  const fallbacks = portsAfter(readSettings(command, controlPlane.api.settings).port);
  const valuesFor: UpOptions['valuesFor'] = (table) =>
    readSettings<Settings>(command, table, fallbacks) as ValuesOf<typeof table>;
  // A mistake in any setting shows before anything starts.
  for (const [, { settings }] of services) valuesFor(settings);
  checkClosed(values, values.nats, valuesFor(controlPlane.storage.settings).store);
  const home = homeOf();
  await warnOfOtherContext(home);
  await checkServerFlags(command, home);
  if (values.detach) return detach(home);
  const { forceAlone = false, restore = '' } = command.opts<Partial<UpOptions>>();
  const source = restore ? await readSource(restore, command.opts()) : undefined;
  // Fleet commands inherit this process's variables. Only a slug store has any more use for these.
  if (source && valuesFor(controlPlane.api.settings).slugStore === '') {
    for (const name of BUCKET_KEYS) delete process.env[name];
  }
  await runCluster({ ...values, home, forceAlone, restore, source, valuesFor, reportFailure });
}

export function register(program: Command): void {
  const command = program
    .command('up')
    .summary('Run a whole cluster in this process.')
    .description(
      'Runs every service in this process, with its state in $BERTH_HOME (default ~/.berth). Ctrl-C stops Berth and ' +
        'its local pods. SIGTERM or a crash leaves the pods running, and the next "berth up" adopts them.',
    )
    .action(() => up(command));
  addSettings(command, 'Options', upSettings);
  addSettings(command, 'For a fleet', serverSettings);
  // These apply to a single start, so they have no environment variable that could be left set.
  command
    .optionsGroup('For a fleet:')
    .option('--restore <from>', "with --etcd: found the cluster from a backup file, or a policy's folder or bucket")
    .option('--force-alone', 'go on without the other servers, once a majority is lost for good');
  addSourceOptions(command);
  for (const [name, { settings }] of services) addSettings(command, `Settings of ${name}`, settings);
  addExamples(
    command,
    'berth up',
    'berth up --nodes 3 --detach',
    'berth up --listen 10.0.0.1 --etcd',
    'berth up --listen 10.0.0.2 --join TOKEN',
    'berth up --nats nats://127.0.0.1:4222 --store etcd://127.0.0.1:2379',
  );
}

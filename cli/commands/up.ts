import { type Command, Option } from 'commander';
import { createDeferred } from '../../libs/basics/async/wait.ts';
import { homeFiles, homeOf, writePrivateFile } from '../../libs/basics/process/home.ts';
import { createLogger, type Logger } from '../../libs/basics/process/logger.ts';
import { takeProcessLock } from '../../libs/basics/process/process-lock.ts';
import {
  flagOf,
  integerSetting,
  listSetting,
  type Settings,
  switchSetting,
  type ValuesOf,
} from '../../libs/basics/process/settings.ts';
import { parseSimulatedDisks } from '../../libs/model/volumes/simulated-disk.ts';
import { announceReady, detach } from '../../server/detach.ts';
import { type Embedded, startEmbedded } from '../../server/embedded.ts';
import { readServerState } from '../../server/fleet/server-file.ts';
import { serverSettings } from '../../server/fleet/settings.ts';
import { openBus, openKeys, UP_LOCK } from '../../server/host.ts';
import { type Monitor, startMonitor } from '../../server/monitor.ts';
import { openPresence } from '../../server/presence.ts';
import { checkClosed, processSettings } from '../../server/process-settings.ts';
import { controlPlane, perMachine } from '../../server/services.ts';
import { hostUntilExit, stopRequested, type Teardown } from '../../server/shutdown.ts';
import { addExamples } from '../connection/session.ts';
import { warnOfOtherContext } from '../options/context.ts';
import { addSettings, readSettings } from '../options/settings.ts';

const upSettings = {
  nodes: integerSetting('agents to run on this machine, named node-1 and up', 1, 100),
  simulatedNodes: integerSetting('nodes that speak the real protocol and run nothing', 0, 20_000),
  simulatedDisk: {
    ...listSetting('a disk for each simulated node to offer, such as LVM:fast=1Ti or Device:ssd=500Gi', 'disk'),
    parse: parseSimulatedDisks,
  },
  detach: switchSetting('return once ready, and keep running in the background'),
  ...processSettings,
};

const services = Object.entries<{ settings: Settings }>({ ...controlPlane, ...perMachine });

/** The router's ports follow the API's, so that one flag moves a whole cluster. */
function portsAfter(port: number): Record<string, string> {
  const offset = (by: number): string => String(port === 0 || port + by > 65_535 ? 0 : port + by);
  return { httpPort: offset(1), httpsPort: offset(43) };
}

type ValuesFor = <Table extends Settings>(table: Table) => ValuesOf<Table>;

async function checkServerFlags(command: Command, home: string): Promise<void> {
  const given = (key: string): boolean => command.opts()[key] !== undefined;
  const { listen, etcd, join } = readSettings(command, serverSettings);
  if (listen !== '') {
    if (given('host') || given('advertise')) command.error('error: --listen takes the place of --host and --advertise');
    return;
  }
  const stray = etcd ? 'etcd' : join ? 'join' : ['forceAlone', 'restore', 'nodeName'].find(given);
  if (stray) command.error(`error: ${flagOf(stray)} needs --listen`);
  const saved = await readServerState(home);
  if (saved) command.error(`error: ${home} belongs to server ${saved.name}; add --listen ${saved.host}`);
}

async function openServer(
  command: Command,
  flagsFor: ValuesFor,
  basics: { home: string; log: Logger; teardown: Teardown },
) {
  const { listen } = flagsFor(serverSettings);
  if (listen === '') return undefined;
  return (await import('../../server/fleet/server.ts')).startServer({
    ...flagsFor({ ...processSettings, ...serverSettings, ...controlPlane.storage.settings }),
    ...flagsFor({ ...controlPlane.api.settings, nodeName: perMachine.agent.settings.nodeName }),
    ...basics,
    forceAlone: command.opts().forceAlone === true,
    restore: command.opts().restore ?? '',
  });
}

async function up(command: Command): Promise<void> {
  const { listen } = readSettings(command, serverSettings);
  const values = { ...readSettings(command, upSettings), ...(listen && { host: listen, advertise: '', tls: true }) };
  const fallbacks = portsAfter(readSettings(command, controlPlane.api.settings).port);
  const flagsFor: ValuesFor = (table) => readSettings<Settings>(command, table, fallbacks) as ValuesOf<typeof table>;
  // A mistake in any setting shows before anything starts.
  for (const [, { settings }] of services) flagsFor(settings);
  checkClosed(values, values.nats, flagsFor(controlPlane.storage.settings).store);
  const home = homeOf();
  await warnOfOtherContext(home);
  await checkServerFlags(command, home);
  if (values.detach) return detach(home);

  const lock = await takeProcessLock(home, UP_LOCK, `Berth is already running in ${home}`);
  const stop = stopRequested();
  const log = createLogger({ level: values.logLevel });
  const removed = createDeferred<never>();

  async function start(monitor: Monitor, teardown: Teardown): Promise<Embedded> {
    const server = await openServer(command, flagsFor, { home, log, teardown });
    // Fleet commands inherit this process's variables.
    delete process.env.BERTH_JOIN;
    server?.removed.catch(removed.reject);
    const keys = server?.keys ?? (await openKeys(home, values.keys));
    const bus = monitor.watchBus(teardown.add(await openBus(server?.settings.nats ?? values.nats, log, { keys })));
    const cluster = await startEmbedded({
      ...values,
      ...(await openPresence(values, { keys, log, httpUrl: flagsFor(controlPlane.api.settings).apiHttpUrl })),
      bus,
      log,
      home,
      keys,
      leaseTtlMs: values.leaseTtl,
      server: server?.own,
      storeReady: server?.storeReady,
      teardown,
      monitor,
      valuesFor: (table) => ({ ...flagsFor(table), ...server?.settings }),
    });
    monitor.started();
    await writePrivateFile(homeFiles.httpAddress(home), `${cluster.httpAddress}\n`);
    const ready = `Berth is ready: API on ${cluster.apiAddress}, HTTP on ${cluster.httpAddress}, state in ${home}`;
    announceReady([ready, ...((await server?.nextSteps(cluster.apiAddress)) ?? [])].join('\n'));
    return cluster;
  }

  await hostUntilExit(log, async (teardown) => {
    teardown.add({ close: lock.release });
    const monitor = teardown.add(await startMonitor(values, log));
    const ending = Promise.race([stop, removed.promise]);
    const cluster = await Promise.race([start(monitor, teardown), ending.then(() => undefined)]);
    if ((await ending) === 'SIGINT' && cluster) {
      console.error('Stopping the local pods, then Berth.');
      await cluster.stopPods();
    }
    await monitor.drain();
  });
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
  // These are for one start, so they have no variable to be left set.
  for (const option of [
    new Option(
      '--restore <file>',
      'with --etcd: found the cluster from a backup, whose passphrase is $BERTH_PASSPHRASE',
    ),
    new Option('--force-alone', 'go on without the other servers, once a majority is lost for good'),
  ])
    command.addOption(option.helpGroup('For a fleet:'));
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

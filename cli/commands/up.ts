import type { Command } from 'commander';
import { createLogger } from '../../libs/log/logger.ts';
import { homeFiles, homeOf, writePrivateFile } from '../../libs/service/home.ts';
import { takeProcessLock } from '../../libs/service/process-lock.ts';
import {
  integerSetting,
  listSetting,
  type Settings,
  switchSetting,
  type ValuesOf,
} from '../../libs/settings/settings.ts';
import { parseSimulatedDisks } from '../../libs/volumes/simulated-disk.ts';
import { warnOfOtherContext } from '../contexts.ts';
import { controlPlane, perMachine } from '../host/catalogue.ts';
import { announceReady, detach } from '../host/detach.ts';
import { startEmbedded } from '../host/embedded.ts';
import { addSettings, readSettings } from '../host/flags.ts';
import { createTeardown, openBus, openKeys, stopRequested, UP_LOCK } from '../host/host.ts';
import { startMonitor } from '../host/monitor.ts';
import { openPresence } from '../host/presence.ts';
import { checkClosed, processSettings } from '../host/process-settings.ts';
import { addExamples } from '../session.ts';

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

async function up(command: Command): Promise<void> {
  const values = readSettings(command, upSettings);
  const fallbacks = portsAfter(readSettings(command, controlPlane.api.settings).port);
  const valuesFor = <Table extends Settings>(table: Table): ValuesOf<Table> =>
    readSettings<Settings>(command, table, fallbacks) as ValuesOf<Table>;
  // A mistake in any setting shows before anything starts.
  for (const [, { settings }] of services) valuesFor(settings);
  checkClosed(values, values.nats, valuesFor(controlPlane.storage.settings).store);
  const home = homeOf();
  await warnOfOtherContext(home);
  if (values.detach) return detach(home);

  const lock = await takeProcessLock(home, UP_LOCK, `Berth is already running in ${home}`);
  const stop = stopRequested();
  const log = createLogger({ level: values.logLevel });
  const teardown = createTeardown(log);
  try {
    const monitor = teardown.add(await startMonitor(values, log));
    const keys = await openKeys(home, values.keys);
    const bus = monitor.watchBus(teardown.add(await openBus(values.nats, log, { keys })));
    const starting = startEmbedded({
      ...values,
      ...(await openPresence(values, { keys, log, httpUrl: valuesFor(controlPlane.api.settings).apiHttpUrl })),
      bus,
      log,
      home,
      keys,
      leaseTtlMs: values.leaseTtl,
      teardown,
      monitor,
      valuesFor,
    });
    const cluster = await Promise.race([starting, stop.then(() => undefined)]);
    if (cluster) {
      monitor.started();
      await writePrivateFile(homeFiles.httpAddress(home), `${cluster.httpAddress}\n`);
      announceReady(`Berth is ready: API on ${cluster.apiAddress}, HTTP on ${cluster.httpAddress}, state in ${home}`);
    }
    if ((await stop) === 'SIGINT' && cluster) {
      console.error('Stopping the local pods, then Berth.');
      await cluster.stopPods();
    }
    await monitor.drain();
  } finally {
    await teardown.close();
    await lock.release();
  }
  // A start that was interrupted may have left something running.
  process.exit();
}

export function register(program: Command): void {
  const command = program
    .command('up')
    .summary('run a whole cluster in this process')
    .description(
      'Runs every service in this process, with its state in $BERTH_HOME (default ~/.berth). Ctrl-C stops Berth and ' +
        'its local pods. SIGTERM or a crash leaves the pods running, and the next "berth up" adopts them.',
    )
    .action(() => up(command));
  addSettings(command, 'Options', upSettings);
  for (const [name, { settings }] of services) {
    const { nodeName: _fixedHere, ...offered } = settings;
    addSettings(command, `Settings of ${name}`, offered);
  }
  addExamples(
    command,
    'berth up',
    'berth up --nodes 3 --detach',
    'berth up --nats nats://127.0.0.1:4222 --store etcd://127.0.0.1:2379',
  );
}

import { createDeferred } from '../../libs/basics/async/wait.ts';
import { writePrivateFile } from '../../libs/basics/files/private-files.ts';
import { homeFiles } from '../../libs/basics/process/home.ts';
import type { Logger } from '../../libs/basics/process/logger.ts';
import {
  integerSetting,
  listSetting,
  type Settings,
  switchSetting,
  type ValuesOf,
} from '../../libs/basics/process/settings.ts';
import { parseSimulatedDisks } from '../../libs/model/volumes/simulated-disk.ts';
import { openBus, openKeys } from '../bus-and-keys.ts';
import { type Embedded, startEmbedded } from '../embedded.ts';
import { serverSettings } from '../fleet/settings.ts';
import { announceReady } from '../lifecycle/detach.ts';
import { type HostOptions, hostUntilExit, type Teardown } from '../lifecycle/shutdown.ts';
import { type Monitor, startMonitor } from '../monitor/monitor.ts';
import type { BackupSource } from '../restore/backup-source.ts';
import { controlPlane, perMachine } from '../services.ts';
import { prepareServing } from '../serving.ts';
import { processSettings } from '../settings.ts';

export const upSettings = {
  nodes: integerSetting('agents to run on this machine, named node-1 and up', 1, 100),
  simulatedNodes: integerSetting('nodes that speak the real protocol and run nothing', 0, 20_000),
  simulatedDisk: {
    ...listSetting('a disk for each simulated node to offer, such as LVM:fast=1Ti or Device:ssd=500Gi', 'disk'),
    parse: parseSimulatedDisks,
  },
  detach: switchSetting('return once ready, and keep running in the background'),
  ...processSettings,
};

export interface UpOptions extends ValuesOf<typeof upSettings>, Pick<HostOptions, 'reportFailure'> {
  readonly home: string;
  readonly forceAlone: boolean;
  /** The backup to found the cluster from, or empty. */
  readonly restore: string;
  readonly source?: BackupSource;
  /** Reads a table of settings from the flags and variables. */
  valuesFor<Table extends Settings>(table: Table): ValuesOf<Table>;
}

/** With --listen, starts NATS and etcd, and takes this server's place among the others. */
async function openServer(options: UpOptions, log: Logger, teardown: Teardown) {
  const { home, forceAlone, restore, source, valuesFor } = options;
  if (valuesFor(serverSettings).listen === '') return undefined;
  return (await import('../fleet/main.ts')).startServer({
    ...valuesFor({ ...processSettings, ...serverSettings, ...controlPlane.storage.settings }),
    ...valuesFor({ ...controlPlane.api.settings, nodeName: perMachine.agent.settings.nodeName }),
    ...{ home, log, teardown, forceAlone, restore, source },
  });
}

/** `berth up`: runs every service in this process until it is told to stop, then ends the process. */
export function runCluster(options: UpOptions): Promise<never> {
  const { home, valuesFor } = options;
  const removed = createDeferred<never>();

  async function start(monitor: Monitor, log: Logger, teardown: Teardown): Promise<Embedded> {
    const server = await openServer(options, log, teardown);
    // Fleet commands inherit this process's variables, and must not see the join token or a backup's passphrase.
    delete process.env.BERTH_JOIN;
    delete process.env.BERTH_PASSPHRASE;
    server?.removed.catch(removed.reject);
    const keys = server?.keys ?? (await openKeys(home, options.keys));
    const bus = monitor.watchBus(teardown.add(await openBus(server?.settings.nats ?? options.nats, log, { keys })));
    const cluster = await startEmbedded({
      ...options,
      ...(await prepareServing(options, { keys, log, httpUrl: valuesFor(controlPlane.api.settings).apiHttpUrl })),
      bus,
      log,
      keys,
      leaseTtlMs: options.leaseTtl,
      server: server?.own,
      storeReady: server?.storeReady,
      teardown,
      monitor,
      valuesFor: (table) => ({ ...valuesFor(table), ...server?.settings }),
    });
    monitor.started();
    await writePrivateFile(homeFiles.httpAddress(home), `${cluster.httpAddress}\n`);
    const ready = `Berth is ready: API on ${cluster.apiAddress}, HTTP on ${cluster.httpAddress}, state in ${home}`;
    announceReady([ready, ...((await server?.nextSteps(cluster.apiAddress)) ?? [])].join('\n'));
    return cluster;
  }

  return hostUntilExit(options, async ({ log, teardown, stop }) => {
    const monitor = teardown.add(await startMonitor(options, log));
    const ending = Promise.race([stop, removed.promise]);
    const cluster = await Promise.race([start(monitor, log, teardown), ending.then(() => undefined)]);
    if ((await ending) === 'SIGINT' && cluster) {
      console.error('Stopping the local pods, then Berth.');
      await cluster.stopPods();
    }
    await monitor.drain();
  });
}

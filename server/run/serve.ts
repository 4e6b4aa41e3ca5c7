import { homeOf } from '../../libs/basics/process/home.ts';
import type { Logger } from '../../libs/basics/process/logger.ts';
import type { Settings, ValuesOf } from '../../libs/basics/process/settings.ts';
import { findClusterWithoutContexts } from '../../libs/client/berth/find-cluster.ts';
import { authorityFor } from '../../libs/client/berth/proof.ts';
import type { Bus } from '../../libs/transport/bus/bus.ts';
import type { RunningService, ServiceContext } from '../../libs/transport/service/service.ts';
import { serviceTokenOf } from '../../libs/transport/trust/keys.ts';
import { openBus, openKeys } from '../bus-and-keys.ts';
import { type HostOptions, hostUntilExit } from '../lifecycle/shutdown.ts';
import { startMonitor } from '../monitor/monitor.ts';
import { controlPlane, type MachineContext, type ServiceDefinition } from '../services.ts';
import { addressesOf, prepareServing } from '../serving.ts';
import type { processSettings } from '../settings.ts';

export type ContextMaker<Context> = (
  basics: { bus: Bus; log: Logger; home: string },
  values: ValuesOf<typeof processSettings>,
  own: ValuesOf<Settings>,
) => Promise<Context>;

export const controlPlaneContext: ContextMaker<ServiceContext> = async (basics, values, own) => {
  const keys = await openKeys(basics.home, values.keys);
  const serving = await prepareServing(values, { keys, log: basics.log, httpUrl: String(own.apiHttpUrl ?? '') });
  return { ...basics, ...serving, keys, serviceToken: serviceTokenOf(keys), leaseTtlMs: values.leaseTtl, seat: '' };
};

export const machineContext: ContextMaker<MachineContext> = async (basics, values) => {
  const access = await findClusterWithoutContexts(basics.home);
  const { address: apiAddress, token } = access;
  return { ...basics, ...addressesOf(values), apiAddress, token, ca: authorityFor(access) };
};

interface ServeOptions<Context> extends Pick<HostOptions, 'reportFailure'> {
  readonly name: string;
  readonly definition: ServiceDefinition<Context>;
  readonly makeContext: ContextMaker<Context>;
  readonly values: ValuesOf<typeof processSettings>;
  /** The values of the service's own settings. */
  readonly own: ValuesOf<Settings>;
  /** Starts the service without a bus, as storage-extender runs for Kubernetes. */
  readonly startAlone?: (log: Logger) => Promise<RunningService>;
}

/** `berth serve`: runs one service until it is told to stop, then ends the process. */
export function runService<Context>(options: ServeOptions<Context>): Promise<never> {
  const { name, definition, makeContext, values, own, startAlone, reportFailure } = options;
  return hostUntilExit({ logLevel: values.logLevel, service: name, reportFailure }, async ({ log, teardown, stop }) => {
    if (name === 'agent') teardown.add((await import('../lifecycle/heap-trimmer.ts')).startHeapTrimmer());
    const monitor = teardown.add(await startMonitor(values, log));
    async function startOnBus(): Promise<RunningService> {
      const keys = name in controlPlane ? await openKeys(homeOf(), values.keys) : undefined;
      const bus = monitor.watchBus(teardown.add(await openBus(values.nats, log, { keys, stop })));
      return definition.start(await makeContext({ bus, log, home: homeOf() }, values, own), own);
    }
    const service = monitor.watch(name, teardown.add(await (startAlone ? startAlone(log) : startOnBus())));
    monitor.started();
    console.log(`${name} has started`);
    if (await Promise.race([service.ready().then(() => true), stop.then(() => false)])) {
      console.log(`${name} is ready${service.address ? ` on ${service.address}` : ''}`);
    }
    await stop;
    await monitor.drain();
  });
}

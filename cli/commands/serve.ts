import type { Command } from 'commander';
import { homeOf } from '../../libs/basics/process/home.ts';
import { createLogger, type Logger } from '../../libs/basics/process/logger.ts';
import type { Settings, ValuesOf } from '../../libs/basics/process/settings.ts';
import { findClusterWithoutContexts } from '../../libs/client/berth/find-cluster.ts';
import { authorityFor } from '../../libs/client/berth/proof.ts';
import type { Bus } from '../../libs/transport/bus/bus.ts';
import type { RunningService, ServiceContext } from '../../libs/transport/service/service.ts';
import { serviceTokenOf } from '../../libs/transport/trust/keys.ts';
import { openBus, openKeys } from '../../server/host.ts';
import { kubernetesExtender, kubernetesSettings } from '../../server/kubernetes-extender.ts';
import { type Monitor, startMonitor } from '../../server/monitor.ts';
import { addressesOf, openPresence } from '../../server/presence.ts';
import { checkClosed, processSettings } from '../../server/process-settings.ts';
import { controlPlane, type Listed, type MachineContext, perMachine } from '../../server/services.ts';
import { hostUntilExit, stopRequested, type Teardown } from '../../server/shutdown.ts';
import { addExamples } from '../connection/session.ts';
import { addSettings, readSettings } from '../options/settings.ts';

type ContextMaker<Context> = (
  basics: { bus: Bus; log: Logger; home: string },
  values: ValuesOf<typeof processSettings>,
  own: ValuesOf<Settings>,
) => Promise<Context>;

const controlPlaneContext: ContextMaker<ServiceContext> = async (basics, values, own) => {
  const keys = await openKeys(basics.home, values.keys);
  const presence = await openPresence(values, { keys, log: basics.log, httpUrl: String(own.apiHttpUrl ?? '') });
  return { ...basics, ...presence, keys, serviceToken: serviceTokenOf(keys), leaseTtlMs: values.leaseTtl, seat: '' };
};

const machineContext: ContextMaker<MachineContext> = async (basics, values) => {
  const access = await findClusterWithoutContexts(basics.home);
  return {
    ...basics,
    ...addressesOf(values),
    apiAddress: access.address,
    token: access.token,
    ca: authorityFor(access),
  };
};

function addService<Context>(
  serve: Command,
  name: string,
  listed: Listed<Context>,
  makeContext: ContextMaker<Context>,
): void {
  const command = serve.command(name).description(listed.summary);
  addSettings(command, 'Options', { ...processSettings, ...listed.settings });
  const isExtender = name === 'storage-extender';
  if (isExtender) addSettings(command, 'For Kubernetes', kubernetesSettings);
  addExamples(command, `berth serve ${name} --nats nats://127.0.0.1:4222`);
  command.action(async () => {
    const values = readSettings(command, processSettings);
    const own = readSettings(command, listed.settings);
    const startAlone = isExtender ? kubernetesExtender(command, values) : undefined;
    if (!startAlone) {
      if (values.nats === '') command.error('error: a service in its own process needs --nats, or $BERTH_NATS');
      checkClosed(values, values.nats, String(own.store ?? ''));
    }
    const stop = stopRequested();
    const log = createLogger({ level: values.logLevel }).child({ service: name });
    async function startOnBus(monitor: Monitor, teardown: Teardown): Promise<RunningService> {
      const keys = name in controlPlane ? await openKeys(homeOf(), values.keys) : undefined;
      const bus = monitor.watchBus(teardown.add(await openBus(values.nats, log, { keys, stop })));
      return listed.start(await makeContext({ bus, log, home: homeOf() }, values, own), own);
    }
    await hostUntilExit(log, async (teardown) => {
      const monitor = teardown.add(await startMonitor(values, log));
      const service = monitor.watch(
        name,
        teardown.add(await (startAlone ? startAlone(log) : startOnBus(monitor, teardown))),
      );
      monitor.started();
      console.log(`${name} has started`);
      if (await Promise.race([service.ready().then(() => true), stop.then(() => false)])) {
        console.log(`${name} is ready${service.address ? ` on ${service.address}` : ''}`);
      }
      await stop;
      await monitor.drain();
    });
  });
}

export function register(program: Command): void {
  const serve = program
    .command('serve')
    .summary('Run one service in this process.')
    .description(
      'Runs one service. The control plane shares a --keys file, or a home folder. An agent or router finds ' +
        'the API as a client does, through $BERTH_ADDRESS, $BERTH_TOKEN and $BERTH_CA. Stopping an agent leaves its pods running.',
    );
  for (const [name, listed] of Object.entries<Listed<ServiceContext>>(controlPlane))
    addService(serve, name, listed, controlPlaneContext);
  for (const [name, listed] of Object.entries<Listed<MachineContext>>(perMachine))
    addService(serve, name, listed, machineContext);
  addExamples(serve, 'berth serve storage --nats nats://127.0.0.1:4222 --store etcd://127.0.0.1:2379');
}

import type { Command } from 'commander';
import type { ServiceContext } from '../../libs/transport/service/service.ts';
import { type ContextMaker, controlPlaneContext, machineContext, runService } from '../../server/run/serve.ts';
import { controlPlane, type MachineContext, perMachine, type ServiceDefinition } from '../../server/services.ts';
import { checkClosed, processSettings } from '../../server/settings.ts';
import { settings as kubernetesSettings } from '../../services/storage-extender/kubernetes/settings.ts';
import { addExamples } from '../options/common.ts';
import { kubernetesExtender } from '../options/kubernetes-extender.ts';
import { addSettings, readSettings } from '../options/settings.ts';
import { reportFailure } from '../output/failure.ts';

function addService<Context>(
  serve: Command,
  name: string,
  definition: ServiceDefinition<Context>,
  makeContext: ContextMaker<Context>,
): void {
  const command = serve.command(name).description(definition.summary);
  addSettings(command, 'Options', { ...processSettings, ...definition.settings });
  const isExtender = name === 'storage-extender';
  if (isExtender) addSettings(command, 'For Kubernetes', kubernetesSettings);
  addExamples(command, `berth serve ${name} --nats nats://127.0.0.1:4222`);
  command.action(async () => {
    const values = readSettings(command, processSettings);
    const own = readSettings(command, definition.settings);
    const startAlone = isExtender ? kubernetesExtender(command, values) : undefined;
    if (!startAlone) {
      if (values.nats === '') command.error('error: a service in its own process needs --nats, or $BERTH_NATS');
      checkClosed(values, values.nats, String(own.store ?? ''));
    }
    await runService({ name, definition, makeContext, values, own, startAlone, reportFailure });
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
  for (const [name, definition] of Object.entries<ServiceDefinition<ServiceContext>>(controlPlane))
    addService(serve, name, definition, controlPlaneContext);
  for (const [name, definition] of Object.entries<ServiceDefinition<MachineContext>>(perMachine))
    addService(serve, name, definition, machineContext);
  addExamples(serve, 'berth serve storage --nats nats://127.0.0.1:4222 --store etcd://127.0.0.1:2379');
}

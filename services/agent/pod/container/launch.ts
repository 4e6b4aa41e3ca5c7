import type { Container } from '../../../../gen/berth/v1/container_pb.ts';
import { parseMilli, parseQuantity } from '../../../../libs/model/resources/quantity.ts';
import type { Launch, Resources, Run, Runtime } from '../../runtimes/runtime.ts';
import { environmentOf, expand } from '../config/environment.ts';
import type { PodContext } from '../pod-context.ts';
import { assignContainerPorts, replacePublishedPorts } from '../ports.ts';
import { confine, requireConfined } from './confine.ts';

export function resourcesOf({ resources }: Container): Resources {
  const { requests = {}, limits = {} } = resources ?? {};
  return {
    cpuRequestMilli: parseMilli(requests.cpu ?? limits.cpu ?? '0'),
    cpuLimitMilli: parseMilli(limits.cpu ?? '0'),
    memoryLimitBytes: parseQuantity(limits.memory ?? '0'),
  };
}

/** Gathers a run's config, volumes and variables. Fails with a StartError that says what is missing. */
export async function prepareLaunch(pod: PodContext, spec: Container, run: Run, runtime: Runtime): Promise<Launch> {
  const { node, state } = pod;
  const config = await pod.config();
  if (config.tenantUser) requireConfined(state.pod.spec);
  const ports = state.ports ?? new Map();
  const environment = environmentOf(spec, {
    pod: state.pod,
    node,
    config,
    ports: ports.get(spec.name) ?? [],
    serviceAddress: (...asked) => runtime.serviceAddress(...asked),
  });
  const launch = {
    ...run,
    pod: {
      ...pod.identity,
      spec: state.pod.spec,
      config,
      // Another container's start may replace them while this one's image is pulled.
      get ports() {
        return state.ports ?? ports;
      },
      async replacePorts() {
        const replaced = await replacePublishedPorts(
          pod.identity.uid,
          state.pod.spec,
          this.ports,
          node.settings.podPorts,
        );
        state.ports = new Map([...this.ports, ...replaced]);
        await pod.changed();
      },
    },
    spec,
    command: spec.command.map((argument) => expand(argument, environment)),
    args: spec.args.map((argument) => expand(argument, environment)),
    environment,
    mounts: await pod.volumes.mountsFor(spec, config),
    resources: resourcesOf(spec),
  };
  return config.tenantUser ? confine(launch) : launch;
}

/** Call it before a host process is restarted. While it did not run, another program may have taken its port. */
export async function renewPorts(pod: PodContext, spec: Container): Promise<void> {
  const { state, identity, node } = pod;
  const options = { range: node.settings.podPorts, earlier: state.ports };
  const ports = await assignContainerPorts(identity.uid, state.pod.spec, spec, options);
  state.ports = new Map(state.ports).set(spec.name, ports);
  await pod.changed();
}

import { isIPv4 } from 'node:net';
import { create } from '@bufbuild/protobuf';
import { CapabilitiesSchema, type Container, SecurityContextSchema } from '../../../../gen/berth/v1/container_pb.ts';
import type { PodSpec } from '../../../../gen/berth/v1/pod_pb.ts';
import { checkConfined } from '../../../../libs/decisions/admission/confinement.ts';
import { Field } from '../../../../libs/model/resources/field.ts';
import { parseMilli, parseQuantity } from '../../../../libs/model/resources/quantity.ts';
import { containersOf } from '../../../../libs/model/tenants/pod-specs.ts';
import {
  type Launch,
  type PodSetup,
  type Resources,
  type Run,
  type Runtime,
  runtimeNameOf,
  StartError,
  type StartOptions,
} from '../../runtimes/runtime.ts';
import { ignoring } from '../../system/catching.ts';
import { environmentOf, expand, type ServiceAddressOf } from '../config/environment.ts';
import type { PodConfig } from '../config/pod-config.ts';
import { ownAddressOf } from '../network/addresses.ts';
import { writeNameFiles } from '../network/name-files.ts';
import type { PodContext } from '../pod-context.ts';
import { assignContainerPorts, replacePublishedPorts } from '../ports.ts';
import { withSubPathsExpanded } from '../volumes/sub-path-expr.ts';
import { createTerminationLog } from './termination-message.ts';

/** Containers keep tenants apart by themselves, and an engine without root maps only small user ids. */
const CONTAINER_USER = 2000;

export function resourcesOf({ resources }: Container): Resources {
  const { requests = {}, limits = {} } = resources ?? {};
  return {
    cpuRequestMilli: parseMilli(requests.cpu ?? limits.cpu ?? '0'),
    cpuLimitMilli: parseMilli(limits.cpu ?? '0'),
    memoryLimitBytes: parseQuantity(limits.memory ?? '0'),
  };
}

/** Admission checks the pods that come through the API. This repeats the check for a tenant's pod from any source. */
function requireConfined(spec: PodSpec): void {
  const root = new Field();
  checkConfined(spec, root.at('spec'));
  const [problem] = root.problems;
  if (problem) throw new StartError('NotConfined', `${problem.field} ${problem.message}`, { final: true });
}

/** A tenant's container as it really runs: unprivileged, and with no way to gain a privilege. */
function confine(launch: Launch): Launch {
  const { spec, config } = launch.pod;
  // A pod with both containers and host processes shares files between them, and so needs one user.
  const hasProcess = containersOf(spec).some((container) => runtimeNameOf(container) === 'process');
  const user = hasProcess ? config.tenantUser : CONTAINER_USER;
  const securityContext = {
    ...(launch.spec.securityContext ?? create(SecurityContextSchema)),
    runAsUser: user,
    runAsGroup: user,
    allowPrivilegeEscalation: false,
    capabilities: create(CapabilitiesSchema, { drop: ['ALL'] }),
  };
  return { ...launch, spec: { ...launch.spec, securityContext } };
}

function setupOf(pod: PodContext, config: PodConfig): PodSetup {
  const { node, state, identity } = pod;
  return {
    ...identity,
    spec: state.pod.spec,
    config,
    // Getters, since the first container's start decides the mode, and any container's may replace the ports.
    get onPodNetwork() {
      return state.network.mode === 'pod-network';
    },
    get ports() {
      return state.ports ?? new Map();
    },
    async replacePorts() {
      const replaced = await replacePublishedPorts(identity.uid, state.pod.spec, this.ports, node.settings.podPorts);
      state.ports = new Map([...this.ports, ...replaced]);
      await pod.changed();
    },
  };
}

function serviceAddressFor({ node, state }: PodContext, { name }: Container, runtime: Runtime): ServiceAddressOf {
  if (!state.network.members.includes(name))
    return (service, port) => (port.routerPort > 0 ? runtime.serviceAddress(service, port, state.pod.spec) : undefined);
  const host = node.network?.nodeServicesAddress();
  return ({ spec }, { port, routerPort }) => {
    if (spec && isIPv4(spec.clusterIp)) return { host: spec.clusterIp, port };
    return host && routerPort > 0 ? { host, port: routerPort } : undefined;
  };
}

/** Gathers a run's config, network, volumes and variables. Fails with a StartError that says what is missing. */
export async function prepareLaunch(
  pod: PodContext,
  spec: Container,
  run: Run,
  runtime: Runtime,
  options: StartOptions,
): Promise<Launch> {
  const { node, state } = pod;
  const config = await pod.config();
  if (config.tenantUser) requireConfined(state.pod.spec);
  const setup = setupOf(pod, config);
  // The network comes first, since the variables may hold the pod's address.
  const sandbox = await pod.network.prepare(spec, setup, options);
  const environment = environmentOf(spec, {
    pod: state.pod,
    node,
    config,
    ports: setup.ports.get(spec.name) ?? [],
    address: ownAddressOf(state, spec, node.address),
    serviceAddress: serviceAddressFor(pod, spec, runtime),
  });
  const launch = {
    ...run,
    pod: setup,
    sandbox,
    nameFiles: await writeNameFiles(pod, spec, config),
    spec,
    command: spec.command.map((argument) => expand(argument, environment)),
    args: spec.args.map((argument) => expand(argument, environment)),
    environment,
    mounts: await pod.volumes.mountsFor(withSubPathsExpanded(spec, environment), config),
    // On a full disk the container starts without it.
    terminationLog: await createTerminationLog(run).catch(ignoring('ENOSPC')),
    resources: resourcesOf(spec),
  };
  return config.tenantUser ? confine(launch) : launch;
}

/** Call it before a host process is restarted. While it did not run, another program may have taken its port. */
export async function renewPorts(pod: PodContext, spec: Container): Promise<void> {
  const { state, identity, node } = pod;
  if (state.network.members.includes(spec.name)) return;
  const options = { range: node.settings.podPorts, earlier: state.ports };
  const ports = await assignContainerPorts(identity.uid, state.pod.spec, spec, options);
  state.ports = new Map(state.ports).set(spec.name, ports);
  await pod.changed();
}

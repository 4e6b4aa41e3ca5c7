import type { PodReport } from '../../../gen/berth/internal/v1/node_pb.ts';
import type { Container } from '../../../gen/berth/v1/container_pb.ts';
import type { Logger } from '../../../libs/basics/process/logger.ts';
import { parseMilli, parseQuantity } from '../../../libs/model/resources/quantity.ts';
import type { Channel } from '../../../libs/transport/rpc/client.ts';
import type { Disks } from '../disks/disks.ts';
import type { Runtimes } from '../runtimes/open-runtimes.ts';
import type { Launch, PodIdentity, Resources, Run, Runtime } from '../runtimes/runtime.ts';
import type { AgentSettings } from '../settings.ts';
import type { NodeFacts } from './config/downward.ts';
import { environmentOf, expand } from './config/environment.ts';
import type { PodConfig } from './config/pod-config.ts';
import { confine, requireConfined } from './container/confine.ts';
import type { PodFailure, PodState } from './pod-state.ts';
import { replacePublishedPorts } from './ports.ts';
import type { VolumeManager } from './volumes/volumes.ts';

/** What a node gives each of its pods. */
export interface NodeContext extends NodeFacts {
  readonly folder: string;
  readonly runtimes: Runtimes;
  readonly api: Channel;
  readonly log: Logger;
  readonly settings: AgentSettings;
  /** Aborts when the agent closes. Pods are then left exactly as they are. */
  readonly signal: AbortSignal;
  /** Missing when the node is opened only to stop its pods. */
  readonly disks?: Disks;
  report(report: PodReport): void;
}

/** What a pod gives each of its containers. */
export interface PodContext {
  readonly node: NodeContext;
  readonly identity: PodIdentity;
  readonly state: PodState;
  readonly log: Logger;
  readonly volumes: VolumeManager;
  config(): Promise<PodConfig>;
  /** Reports the status, and saves the state. Resolves to whether that is on disk. */
  changed(): Promise<boolean>;
  /** Once the pod has been reported not ready, waits for routers to take it out. */
  drain(graceMs: number, signal: AbortSignal): Promise<void>;
  fail(failure: PodFailure): void;
}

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

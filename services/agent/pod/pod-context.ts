import type { PodReport } from '../../../gen/berth/internal/v1/node_pb.ts';
import type { Container } from '../../../gen/berth/v1/container_pb.ts';
import type { Logger } from '../../../libs/basics/process/logger.ts';
import type { Channel } from '../../../libs/transport/rpc/client.ts';
import type { Disks } from '../disks/disks.ts';
import type { PodNetwork } from '../network/node-network.ts';
import type { PodIdentity, PodSetup, Runtimes, Sandbox, StartOptions } from '../runtimes/runtime.ts';
import type { AgentSettings } from '../settings.ts';
import type { NodeFacts } from './config/downward.ts';
import type { PodConfig } from './config/pod-config.ts';
import type { PodFailure, PodState } from './pod-state.ts';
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
  /** Missing in the same case. */
  readonly network?: PodNetwork;
  report(report: PodReport): void;
}

/** What a container asks of its pod's network. */
export interface ContainerNetwork {
  /** Makes the network ready for one start. Resolves to the sandbox that the container runs in, if any. */
  prepare(container: Container, setup: PodSetup, options: StartOptions): Promise<Sandbox | undefined>;
  /** Call it for each run that an earlier agent started. */
  runAdopted(): void;
  /** Whether a run that has just started in `sandbox` has been left without a network meanwhile. */
  hasLost(sandbox: Sandbox | undefined): boolean;
}

/** What a pod gives each of its containers. */
export interface PodContext {
  readonly node: NodeContext;
  readonly identity: PodIdentity;
  readonly state: PodState;
  readonly log: Logger;
  readonly volumes: VolumeManager;
  readonly network: ContainerNetwork;
  /** Aborts once the pod has been told to stop, or has ended. */
  readonly stopping: AbortSignal;
  config(): Promise<PodConfig>;
  /** Reports the status, and saves the state. Resolves to whether that is on disk. */
  changed(): Promise<boolean>;
  fail(failure: PodFailure): void;
}

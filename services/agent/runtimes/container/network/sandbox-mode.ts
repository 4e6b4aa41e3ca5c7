import type { ContainerCreateOptions, ContainerInspectInfo } from 'dockerode';
import type { PodIdentity, PodSetup, Sandbox } from '../../runtime.ts';

/** What a running sandbox gives the pod's containers. */
export interface SandboxNetwork extends Pick<Sandbox, 'address' | 'namespace'> {
  /** `address`, if the node can reach it. */
  readonly reachableAddress?: string;
  /** Has the names of Services. */
  readonly hostsFile?: string;
}

/** What differs between a sandbox on the pod network and one on host ports. */
export interface SandboxMode {
  /** The settings that concern its network. */
  config(pod: PodSetup): Pick<ContainerCreateOptions, 'Labels' | 'ExposedPorts' | 'HostConfig'>;
  /** Called once for each start of a sandbox, and again by each agent that finds it running. */
  join(pod: PodIdentity, sandbox: ContainerInspectInfo): Promise<SandboxNetwork>;
  leave(pod: PodIdentity): Promise<void>;
}

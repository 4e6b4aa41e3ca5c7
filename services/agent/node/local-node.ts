import type { PodSpec } from '../../../gen/berth/v1/pod_pb.ts';
import type { Logger } from '../../../libs/basics/process/logger.ts';
import type { Bus } from '../../../libs/transport/bus/bus.ts';
import type { Channel } from '../../../libs/transport/rpc/client.ts';
import type { PortAddress } from '../pod/network/addresses.ts';
import type { NetworkNamespace } from '../runtimes/network-namespace.ts';
import type { Instance, PodIdentity, Run, Runtime } from '../runtimes/runtime.ts';

/** A container as it is at the moment it was looked up. */
export interface LocalContainer {
  readonly name: string;
  /** Missing when the node lacks the runtime this container needs. */
  readonly runtime: Runtime | undefined;
  /** Only while it runs. */
  readonly instance: Instance | undefined;
  /** The latest run, ended or not, for `runtime.logs`. Missing until it has first started. */
  readonly run: Run | undefined;
  /** The run that the status shows as the last state, which is what `logs --previous` reads. */
  readonly previousRun: Run | undefined;
}

export interface LocalPod extends PodIdentity {
  readonly spec: PodSpec;
  /** Init containers and sidecars too. */
  container(name: string): LocalContainer | undefined;
  /** Where the node reaches a TCP port, by its name or number in the manifest. */
  portAddress(port: string | number): PortAddress | undefined;
  /** Only while it is attached to the pod network. */
  readonly networkNamespace: NetworkNamespace | undefined;
}

/** The pods on this node, ended ones included until they are deleted. */
export interface LocalPods {
  find(namespace: string, name: string): LocalPod | undefined;
  list(): LocalPod[];
}

/** What the agent's other parts, such as access to pods, are built on. */
export interface LocalNode {
  readonly name: string;
  /** The address that host ports answer on. */
  readonly host: string;
  /** `<home>/agent/<name>`. */
  readonly folder: string;
  readonly bus: Bus;
  readonly log: Logger;
  /** To `api`, with the node's own token. A call waits until the node has joined. */
  readonly api: Channel;
  readonly pods: LocalPods;
}

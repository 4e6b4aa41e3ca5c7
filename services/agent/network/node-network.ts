import type { ContainerPort } from '../../../gen/berth/v1/container_pb.ts';
import type { NodeNetwork } from '../../../gen/berth/v1/pod_network_pb.ts';
import type { Labels } from '../../../libs/model/resources/selectors.ts';
import type { RoutesCache } from '../../../libs/model/routes/routes-cache.ts';

/** A port of a pod on the pod network. Its `podPort` is always set. */
export interface NetworkPort extends Pick<ContainerPort, 'name' | 'protocol' | 'podPort' | 'hostPort' | 'hostIp'> {
  /** The manifest names the host port, so it is open to all. Any other is open only while the cluster publishes ports. */
  readonly fixed: boolean;
}

/** What the network must know of a pod. */
export interface NetworkPod {
  readonly uid: string;
  readonly namespace: string;
  readonly name: string;
  readonly labels: Labels;
  readonly isTenant: boolean;
  /** Its loopback then also leads to the router's HTTP ports and to api, as the machine's does. */
  readonly hasHostProcess: boolean;
  readonly ports: readonly NetworkPort[];
}

export interface AttachOptions {
  /** The file of the pod's network namespace, such as /proc/<pid>/ns/net. */
  readonly namespacePath: string;
  /** From the pod's config. */
  readonly policyRevision: bigint;
  readonly signal: AbortSignal;
}

/** The pod network, as one node uses it. The nodes of one process share its links, rules and DNS server. */
export interface PodNetwork {
  /** The routes that it follows, for the rest of the agent. Missing where the machine lacks the network. */
  readonly routes?: RoutesCache;
  /** Whether a new pod can join here. Waits for the first routes, unless the machine lacks the network anyway. */
  takesPods(signal: AbortSignal): Promise<boolean>;
  /**
   * Sets the network up if this is its first pod, and gives the pod its address, which it keeps until `release`. The address
   * is another only if the node has been given another subnet.
   */
  reserve(pod: NetworkPod, signal: AbortSignal): Promise<string>;
  /** Links a reserved pod's namespace to the network, once its policies are in force. Safe to repeat, and for a new namespace. */
  attach(uid: string, options: AttachOptions): Promise<void>;
  /** For a change of labels or ports. */
  update(pod: NetworkPod): void;
  /** Removes the pod's link and rules, and keeps its address. */
  detach(uid: string): Promise<void>;
  /** Detaches the pod, and frees its address. Safe to repeat, and for a pod that never joined. */
  release(uid: string): Promise<void>;
  /** Releases every pod of this node but these. */
  retain(uids: ReadonlySet<string>): Promise<void>;
  /** Where pods reach DNS and the router ports. Undefined while the network is not set up. */
  nodeServicesAddress(): string | undefined;
  /** Whether pods' ports are also published on host ports. */
  publishesPorts(): boolean;
  /** For the node's offer. There is no status until the first routes show whether the ranges can be used here. */
  describe(): { readonly status: NodeNetwork | undefined; readonly takesPods: boolean };
  /** Calls `listener` whenever `publishesPorts` or `describe` may have changed, or the node's subnet has. */
  onChange(listener: () => void): void;
  /** Leaves links and rules as they are, so that pods' traffic goes on. */
  close(): Promise<void>;
}

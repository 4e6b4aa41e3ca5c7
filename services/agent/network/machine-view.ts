import type { NetworkRoute } from '../../../gen/berth/internal/v1/routes_pb.ts';
import type { Cidr } from '../../../libs/basics/net/ipv4.ts';
import type { RouteChanges, RouteTable } from '../../../libs/model/routes/route-table.ts';
import type { RouterListeners } from '../../../libs/model/routes/router-listeners.ts';
import type { NetworkPod } from './node-network.ts';

/** Has the gateways' addresses, and no ports. */
export const NODE_LINK = 'berth0';
export const VXLAN_LINK = 'berth-vx';
export const WIREGUARD_LINK = 'berth-wg';
/** Begins the name of the machine's end of each pod's link. */
export const POD_LINK_PREFIX = 'berthp';
/** Begin the names of container engines' bridges. */
export const ENGINE_BRIDGE_PREFIXES = ['docker', 'podman', 'cni-podman', 'br-'];

export const WIREGUARD_PORT = 7471;
export const VXLAN_PORT = 7472;
/** VXLAN is sent from ports that only root may bind, so that no other user of a node can forge it. */
export const VXLAN_SOURCE_PORTS = { first: 512, last: 1023 };
/** Rules lead pods' port 53 here. So the machine's port 53 stays free, and only root can take this one while the agent is away. */
export const DNS_PORT = 253;

export interface LocalSubnet {
  readonly node: string;
  /** The node's address on the machine's network. It may be loopback. */
  readonly address: string;
  readonly subnet: Cidr;
}

export interface AttachedPod extends NetworkPod {
  readonly node: string;
  readonly address: string;
  /** The machine's end of its link. */
  readonly link: string;
}

/** What a machine's rules and DNS answers are derived from. A change to any field but the first two makes a new view. */
export interface MachineView {
  readonly routes: RouteTable;
  /** By uid. A pod is here from before its link is up until after its link is gone. */
  readonly pods: ReadonlyMap<string, AttachedPod>;
  readonly network: NetworkRoute;
  readonly podRange: Cidr;
  readonly serviceRange: Cidr;
  /** One for each of this machine's nodes. */
  readonly subnets: readonly LocalSubnet[];
  /** The source of the machine's own traffic to pods, and the DNS server's address. It is the gateway of one of `subnets`. */
  readonly gateway: string;
  /** The addresses of the machines that this one reaches by VXLAN, and of those that it reaches by WireGuard. */
  readonly vxlanPeers: readonly string[];
  readonly wireguardPeers: readonly string[];
  readonly router: RouterListeners | undefined;
  /** Berth turned forwarding on, so traffic that is not pods' has no claim to it. */
  readonly ownsForwarding: boolean;
}

/** Keeps one part of the machine's rules in step with the view. It only writes to the table, which its caller commits. */
export interface RuleWriter {
  /** Called first, and again for each new view. A change to `routes.nodes` or to api's addresses makes one too. */
  viewChanged(view: MachineView): void;
  routesChanged(changes: RouteChanges): void;
  /** The pod has been added to `view.pods`, replaced there, or removed. */
  podChanged(uid: string): void;
}

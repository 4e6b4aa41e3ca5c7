// The addresses that have a fixed meaning on the pod network.

import { addressAt, type Cidr, parseCidr } from '../../basics/net/ipv4.ts';

/** The name of the cluster's one Network. */
export const NETWORK_NAME = 'default';
/** Among a node's runtimes, it says that pods there can join the pod network. */
export const POD_NETWORK = 'pod-network';
export const CLUSTER_DOMAIN = 'cluster.local';

/** Addresses that stand for a name and belong to no link. The range is reserved, so it hides no real network. */
export const ALIAS_RANGE = parseCidr('240.0.0.0/5');

/** The source of what a node forwards from outside the cluster to another node. Policies do not take it for the node's own. */
export const forwardingAddressOf = (subnet: Cidr): string => addressAt(subnet, 0);
/** The node's own address on the pod network. */
export const gatewayOf = (subnet: Cidr): string => addressAt(subnet, 1);
/** Pods get the addresses from this offset in their node's subnet, up to the last but one. */
export const FIRST_POD_OFFSET = 2;

/** Where a pod reaches its own node's DNS server and router ports. It is Kubernetes' usual address for DNS. */
export const nodeServicesAddressOf = (serviceRange: Cidr): string => addressAt(serviceRange, 10);
/** Services get the addresses from this offset in their range. */
export const FIRST_SERVICE_OFFSET = 16;

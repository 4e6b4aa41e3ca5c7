// What it means to be in a policy's set. The controller decides it for the cluster, and each agent for its own pods.

import type { MemberPort, PodSet, PortMatch } from '../../../gen/berth/internal/v1/policies_pb.ts';
import { type Labels, matchesSelector } from '../resources/selectors.ts';

/** Policies' keys in the routes feed, beside `routeKeys.policy`. */
export const policyKeys = {
  /** Takes the pod's "namespace/name". */
  member: (set: string, pod: string): string => `member/${set}/${pod}`,
  namespaceLabels: (namespace: string): string => `namespace-labels/${namespace}`,
  revision: 'policy-revision',
};

type Destination = Omit<MemberPort, '$typeName'>;

/** A port that a pod declares, and where it is reached. */
export interface PeerPort extends Destination {
  readonly name: string;
  /** Set for a host port: the number by which a policy knows it, or 0 if the pod declares none. */
  readonly declared?: number;
}

/** A pod as policies see it. */
export interface Peer {
  readonly namespace: string;
  readonly labels: Labels;
  /** Empty for a pod on host ports. */
  readonly address: string;
  readonly ports: readonly PeerPort[];
}

export interface Member {
  readonly address?: string;
  readonly ports?: Destination[];
}

/** Labels that are not known yet match no selector, not even a negative one. */
export function coversNamespace(set: PodSet, namespace: string, labels: Labels | undefined): boolean {
  if (set.namespace !== '') return set.namespace === namespace;
  return !set.namespaceSelector || (labels !== undefined && matchesSelector(set.namespaceSelector, labels));
}

/** A rule matches a number on the pod network by itself, so a set needs only named ports and host ports. */
function isListed({ name, protocol, declared }: PeerPort, matches: readonly PortMatch[]): boolean {
  if (matches.length === 0) return declared !== undefined;
  return matches.some((match) => {
    if (match.protocol !== protocol) return false;
    return match.name
      ? match.name === name
      : declared !== undefined && declared >= match.first && declared <= match.last;
  });
}

/** What the pod adds to the set, if anything. */
export function memberOf(set: PodSet, peer: Peer, namespaceLabels: Labels | undefined): Member | undefined {
  if (!coversNamespace(set, peer.namespace, namespaceLabels)) return undefined;
  if (set.podSelector && !matchesSelector(set.podSelector, peer.labels)) return undefined;
  if (!set.ofPorts) return peer.address ? { address: peer.address } : undefined;
  const listed = peer.ports.filter((port) => isListed(port, set.ports));
  if (listed.length === 0) return undefined;
  return { ports: listed.map(({ address, protocol, port }) => ({ address, protocol, port })) };
}

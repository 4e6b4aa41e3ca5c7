// What cannot do without the pod network.

import type { Service } from '../../../gen/berth/v1/network_pb.ts';
import type { NetworkPolicy } from '../../../gen/berth/v1/network_policy_pb.ts';
import type { Network } from '../../../gen/berth/v1/pod_network_pb.ts';
import type { PodSpec, PodStatus } from '../../../gen/berth/v1/pod_pb.ts';
import { isFinal } from '../pods/pod-record.ts';
import { metaOf } from '../resources/metadata.ts';
import { type Labels, matchesSelector } from '../resources/selectors.ts';
import { isAddonPod, joinsPodNetwork } from './joins.ts';

/** What bears on the pods of one namespace. */
export interface Confinement {
  readonly network: Network | undefined;
  readonly isTenant: boolean;
  readonly policies: Iterable<NetworkPolicy>;
}

export function confinesTenants(network: Network | undefined): boolean {
  return network?.spec?.mode === 'Enabled' && network.status?.offered === true;
}

/** The first of a namespace's policies that applies to a pod with these labels. One without a selector applies to all. */
export function policySelecting(labels: Labels, policies: Iterable<NetworkPolicy>): NetworkPolicy | undefined {
  for (const policy of policies) {
    const selector = policy.spec?.podSelector;
    if (selector === undefined || matchesSelector(selector, labels)) return policy;
  }
  return undefined;
}

/** Why the pod must not run on host ports, as a clause. Undefined if it may. */
export function whyPodNeedsNetwork(
  { spec, labels }: { readonly spec: PodSpec; readonly labels: Labels },
  { network, isTenant, policies }: Confinement,
): string | undefined {
  const joins = (): boolean => joinsPodNetwork(spec, { isTenant, isAddon: isAddonPod(labels) });
  if (isTenant && confinesTenants(network)) return joins() ? "it is a tenant's pod" : undefined;
  const policy = policySelecting(labels, policies);
  return policy && joins() ? `NetworkPolicy ${metaOf(policy).name} selects it` : undefined;
}

/** Routers carry only TCP, and only at their own addresses. */
export function serviceNeedsNetwork({ spec }: Service): boolean {
  if (spec === undefined) return false;
  if (spec.externalIps.length > 0) return true;
  return spec.ports.some(({ protocol, nodePort }) => nodePort !== 0 && (protocol === 'UDP' || protocol === 'SCTP'));
}

export function holdsPodAddress(status: PodStatus | undefined): boolean {
  return status?.onPodNetwork === true && !isFinal(status);
}

// What a Service's fields mean. A field that is unset has Kubernetes' default.

import type { EndpointPort, EndpointSlice } from '../../../gen/berth/v1/endpoints_pb.ts';
import type { Service, ServicePort } from '../../../gen/berth/v1/network_pb.ts';
import type { Network } from '../../../gen/berth/v1/pod_network_pb.ts';
import { type Cidr, contains, tryParseCidr } from '../../basics/net/ipv4.ts';
import { FIRST_SERVICE_OFFSET } from '../network/addresses.ts';

export const HEADLESS = 'None';
export const SOURCE_RANGES_ANNOTATION = 'service.beta.kubernetes.io/load-balancer-source-ranges';
/** On an EndpointSlice, it names the Service. */
export const SERVICE_NAME_LABEL = 'kubernetes.io/service-name';
export const DEFAULT_AFFINITY_SECONDS = 10_800;

export const protocolOf = ({ protocol }: { protocol: string }): string => protocol || 'TCP';
export const isTcp = (port: { protocol: string }): boolean => protocolOf(port) === 'TCP';

export const isHeadless = ({ spec }: Service): boolean => spec?.clusterIp === HEADLESS;
export const isExternalName = ({ spec }: Service): boolean => spec?.type === 'ExternalName';
export const needsClusterIp = (service: Service): boolean => !isHeadless(service) && !isExternalName(service);

export function facesOutward({ spec }: Service): boolean {
  return spec?.type === 'NodePort' || spec?.type === 'LoadBalancer';
}

/** Its endpoints are those of Endpoints and EndpointSlices, and not pods. */
export function takesWrittenEndpoints(service: Service): boolean {
  return !isExternalName(service) && Object.keys(service.spec?.selector ?? {}).length === 0;
}

/** The number at which written endpoints serve a port of their Service, or 0. Ports are paired by name and protocol. */
export function writtenPortFor(wanted: ServicePort, ports: readonly EndpointPort[]): number {
  return ports.find((each) => each.name === wanted.name && protocolOf(each) === protocolOf(wanted))?.port ?? 0;
}

/** The key of the Service that a slice is for, if it names one. */
export function serviceOfSlice({ metadata }: EndpointSlice): string[] {
  const name = metadata?.labels[SERVICE_NAME_LABEL];
  return name ? [`${metadata.namespace}/${name}`] : [];
}

/** As they were written. The field wins over the annotation. */
export function sourceRangesOf({ metadata, spec }: Service): string[] {
  if (spec?.type !== 'LoadBalancer') return [];
  const annotated = metadata?.annotations[SOURCE_RANGES_ANNOTATION]?.trim();
  const ranges =
    spec.loadBalancerSourceRanges.length > 0 || !annotated ? spec.loadBalancerSourceRanges : annotated.split(',');
  return ranges.map((range) => range.trim());
}

/** Undefined in a cluster without the pod network. */
export function serviceRangeOf(network: Network | undefined): Cidr | undefined {
  return tryParseCidr(network?.spec?.serviceRange ?? '');
}

/** The part of the range that Services may have. It is no block, so it has no prefix of its own. */
export function assignablePartOf(range: Cidr): Cidr {
  return { ...range, first: range.first + FIRST_SERVICE_OFFSET, size: range.size - FIRST_SERVICE_OFFSET - 1 };
}

export function isAssignable(range: Cidr | undefined, address: string): boolean {
  return range !== undefined && contains(assignablePartOf(range), address);
}

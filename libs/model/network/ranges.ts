// What the Network's ranges may be, and how they are chosen and divided.

import type { NetworkSpec } from '../../../gen/berth/v1/pod_network_pb.ts';
import {
  addressToNumber,
  type Cidr,
  cidrAround,
  contains,
  formatCidr,
  overlaps,
  parseCidr,
  tryParseCidr,
} from '../../basics/net/ipv4.ts';
import { FIRST_POD_OFFSET } from './addresses.ts';
import { SPECIAL_RANGES } from './special-ranges.ts';

export type Ranges = Pick<NetworkSpec, 'podRange' | 'serviceRange' | 'subnetPrefixLength'>;

export const RANGE_FIELDS = ['podRange', 'serviceRange', 'subnetPrefixLength'] as const;

const DEFAULT_SUBNET_PREFIX_LENGTH = 24;
const PREFIX_LENGTHS = {
  podRange: { min: 8, max: 28 },
  // The longest leaves Services 15 addresses after the reserved ones.
  serviceRange: { min: 12, max: 27 },
  subnetPrefixLength: { min: 16, max: 28 },
};

/** In order of preference. Each pod range has subnets for 8,192 nodes, and overlaps none of the service ranges. */
const USUAL_POD_RANGES = ['10.192.0.0/11', '10.160.0.0/11', '10.32.0.0/11', '100.96.0.0/11'];
const USUAL_SERVICE_RANGES = [
  ...Array.from({ length: 32 }, (_, index) => `10.${96 + index}.0.0/16`),
  ...Array.from({ length: 16 }, (_, index) => `100.${80 + index}.0.0/16`),
];

function whyBadRange(field: 'podRange' | 'serviceRange', text: string): string | undefined {
  const range = tryParseCidr(text);
  if (range === undefined) return 'must be an IPv4 range, such as 10.192.0.0/16';
  const { min, max } = PREFIX_LENGTHS[field];
  if (range.prefixLength < min || range.prefixLength > max) return `must have a prefix of /${min} to /${max}`;
  if (formatCidr(range) !== text) return `must start at its first address, as ${formatCidr(range)} does`;
  const special = SPECIAL_RANGES.find((each) => overlaps(each.range, range));
  return special && `overlaps the ${special.name} addresses, ${formatCidr(special.range)}`;
}

function whyBadSubnets(length: number, podRange: Cidr | undefined): string | undefined {
  const { min, max } = PREFIX_LENGTHS.subnetPrefixLength;
  if (length < min || length > max) return `must be from ${min} to ${max}`;
  if (podRange && length < podRange.prefixLength) return `makes a subnet larger than ${formatCidr(podRange)}`;
  return undefined;
}

/** What is wrong with each of the fields that are set. */
export function faultsIn({ podRange, serviceRange, subnetPrefixLength }: Ranges): [keyof Ranges, string][] {
  const [pods, services] = [tryParseCidr(podRange), tryParseCidr(serviceRange)];
  const overlap = pods && services && overlaps(pods, services) ? `overlaps the pod range, ${podRange}` : undefined;
  const faults = {
    podRange: podRange && whyBadRange('podRange', podRange),
    serviceRange: serviceRange && (whyBadRange('serviceRange', serviceRange) ?? overlap),
    subnetPrefixLength: subnetPrefixLength && whyBadSubnets(subnetPrefixLength, pods),
  };
  return RANGE_FIELDS.flatMap((field) => (faults[field] ? [[field, faults[field]]] : []));
}

/** If every candidate is routed, one is taken anyway. Machines that route it then say so, and use host ports. */
function chooseRange(candidates: readonly string[], other: string, routed: readonly Cidr[]): string {
  const avoids = (ranges: readonly Cidr[]) => (candidate: string) =>
    !ranges.some((range) => overlaps(range, parseCidr(candidate)));
  const taken = tryParseCidr(other);
  const possible = candidates.filter(avoids(taken ? [taken] : []));
  return possible.find(avoids(routed)) ?? possible[0] ?? candidates[0] ?? '';
}

/** Fills in the fields that are not set, keeping clear of `routed`. */
export function withDefaultRanges(given: Ranges, routed: readonly Cidr[]): Ranges {
  const podRange = given.podRange || chooseRange(USUAL_POD_RANGES, given.serviceRange, routed);
  return {
    podRange,
    serviceRange: given.serviceRange || chooseRange(USUAL_SERVICE_RANGES, podRange, routed),
    subnetPrefixLength: given.subnetPrefixLength || DEFAULT_SUBNET_PREFIX_LENGTH,
  };
}

/** The fields of `given`, and those of `fallback` where it has none. */
export function mergeRanges(given: Ranges, fallback: Ranges): Ranges {
  return {
    podRange: given.podRange || fallback.podRange,
    serviceRange: given.serviceRange || fallback.serviceRange,
    subnetPrefixLength: given.subnetPrefixLength || fallback.subnetPrefixLength,
  };
}

/** Whether a node's pods can have this address. It is false for anything that does not parse. */
export function isPodAddressIn(subnetText: string, address: string): boolean {
  const subnet = tryParseCidr(subnetText);
  if (subnet === undefined || !contains(subnet, address)) return false;
  const offset = addressToNumber(address) - subnet.first;
  return offset >= FIRST_POD_OFFSET && offset < subnet.size - 1;
}

/** The pod range, divided into nodes' subnets. */
export interface Subnets {
  readonly count: number;
  at(position: number): string;
  has(subnet: string): boolean;
}

export function subnetsOf({ podRange, subnetPrefixLength }: Ranges): Subnets {
  const range = parseCidr(podRange);
  const size = 2 ** (32 - subnetPrefixLength);
  const count = range.size / size;
  const at = (position: number): string => formatCidr(cidrAround(range.first + position * size, subnetPrefixLength));
  return {
    count,
    at,
    has(text) {
      const subnet = tryParseCidr(text);
      return subnet?.prefixLength === subnetPrefixLength && overlaps(subnet, range) && formatCidr(subnet) === text;
    },
  };
}

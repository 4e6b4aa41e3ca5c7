// The names under in-addr.arpa that the cluster answers for.

import { addressToNumber, type Cidr } from '../../../../libs/basics/net/ipv4.ts';
import { ALIAS_RANGE } from '../../../../libs/model/network/addresses.ts';
import { TYPE } from './message.ts';
import { labelOf } from './name-index.ts';
import { nameOfService, type Scope, TTL_SECONDS, type ZoneNode } from './records.ts';

const OCTETS = 4;

/** The octets that `path` begins with. */
function octetsOf(path: readonly string[]): string[] {
  const end = path.findIndex((label) => !/^(0|[1-9]\d{0,2})$/.test(label) || Number(label) > 255);
  return path.slice(0, Math.min(end < 0 ? path.length : end, OCTETS));
}

/** True if every address at or below the name is in one of the cluster's ranges. */
export function isInClusterRanges(path: readonly string[], { view }: Scope): boolean {
  const octets = octetsOf(path);
  const size = 256 ** (OCTETS - octets.length);
  const first = addressToNumber(octets.join('.')) * size;
  const holds = (range: Cidr): boolean => first >= range.first && first + size <= range.first + range.size;
  return [view.podRange, view.serviceRange, ALIAS_RANGE].some(holds);
}

/** Programs take the first name for their peer's, so the order is fixed, and a host name hides names made from the address. */
function namesOf(address: string, { index, sees }: Scope): string[] {
  const owners = index.ownersOf(address).filter(({ service }) => sees(service.namespace));
  const named = owners.filter(({ endpoint }) => endpoint?.hostname !== '');
  const names = (named.length > 0 ? named : owners).map(({ service, endpoint }) =>
    endpoint ? `${labelOf(endpoint)}.${nameOfService(service)}` : nameOfService(service),
  );
  return [...new Set(names)].sort();
}

/** `path` has the labels below the zone, the nearest first. Undefined if the cluster has no such name. */
export function findInReverseZone(path: readonly string[], scope: Scope): ZoneNode | undefined {
  if (octetsOf(path).length < path.length) return undefined;
  if (path.length < OCTETS) return isInClusterRanges(path, scope) ? {} : undefined;
  const names = namesOf(path.join('.'), scope);
  if (names.length === 0) return undefined;
  return { records: { [TYPE.PTR]: (name) => names.map((data) => ({ name, type: 'PTR', ttl: TTL_SECONDS, data })) } };
}

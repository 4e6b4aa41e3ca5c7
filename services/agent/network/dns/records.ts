import type { Answer } from 'dns-packet';
import type { ServiceRoute } from '../../../../gen/berth/internal/v1/routes_pb.ts';
import { CLUSTER_DOMAIN } from '../../../../libs/model/network/addresses.ts';
import type { MachineView } from '../machine-view.ts';
import type { NameIndex } from './name-index.ts';

/** For answers, and for the lack of one. It is short because pods come and go, and asking again is cheap. */
export const TTL_SECONDS = 5;

/** What one client may look up. */
export interface Scope {
  readonly view: Pick<MachineView, 'routes' | 'podRange' | 'serviceRange'>;
  readonly index: NameIndex;
  sees(namespace: string): boolean;
}

/** A name that exists. It may have no records, as when it only has names below it. */
export interface ZoneNode {
  /** It has no other records then. */
  readonly cname?: string;
  /** Only the type that is asked for is made, since a Service may have thousands of endpoints. */
  readonly records?: Readonly<Record<number, (name: string) => Answer[]>>;
  /** The addresses of the name in an SRV record of this node. */
  addressesOf?(target: string): readonly string[];
}

export const nameOfService = ({ name, namespace }: ServiceRoute): string =>
  `${name}.${namespace}.svc.${CLUSTER_DOMAIN}`;

export function addressRecords(name: string, addresses: Iterable<string>): Answer[] {
  return [...new Set(addresses)].map((data) => ({ name, type: 'A', ttl: TTL_SECONDS, data }));
}

export function soaRecord(zone: string): Answer {
  // Only secondary servers read the serial and the three times after it, and there are none.
  const times = { serial: 1, refresh: 7200, retry: 1800, expire: 86_400, minimum: TTL_SECONDS };
  const data = { mname: `ns.dns.${CLUSTER_DOMAIN}`, rname: `hostmaster.${CLUSTER_DOMAIN}`, ...times };
  return { name: zone, type: 'SOA', ttl: TTL_SECONDS, data };
}

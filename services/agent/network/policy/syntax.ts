// The only ways in which a name, an address or a port gets into a policy's rules.

import { createHash } from 'node:crypto';
import { isIPv4 } from 'node:net';

const PROTOCOLS = new Map([
  ['TCP', 'tcp'],
  ['UDP', 'udp'],
  ['SCTP', 'sctp'],
]);

export const ADDRESS_SET = 'type ipv4_addr';
export const PORT_SET = 'type ipv4_addr . inet_proto . inet_service';
/** What is looked up in a set of ports. */
export const DESTINATION = 'ip daddr . meta l4proto . th dport';

export interface Destination {
  readonly address: string;
  readonly protocol: string;
  readonly port: number;
}

/** A name for a chain or a set. */
export function nameFor(prefix: string, text: string): string {
  return `${prefix}-${createHash('sha256').update(text).digest('hex').slice(0, 24)}`;
}

export const protocolWord = (protocol: string): string | undefined => PROTOCOLS.get(protocol);

/** Empty if any part is not valid. */
export function portElement({ address, protocol, port }: Destination): string[] {
  const word = protocolWord(protocol);
  return word && isIPv4(address) && port >= 1 && port <= 65_535 ? [`${address} . ${word} . ${port}`] : [];
}

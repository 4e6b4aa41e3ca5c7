// The only ways in which a name, an address or a port gets into a policy's rules.

import { isIPv4 } from 'node:net';
import { DESTINATION_TYPE, digestOf, isPort, protocolOf } from '../rules/syntax.ts';

export const ADDRESS_SET = 'type ipv4_addr';
export const PORT_SET = `type ${DESTINATION_TYPE}`;

interface Destination {
  readonly address: string;
  readonly protocol: string;
  readonly port: number;
}

/** A name for a chain or a set. */
export const nameFor = (prefix: string, text: string): string => `${prefix}-${digestOf(text)}`;

/** Empty if any part is not valid. */
export function portElement({ address, protocol, port }: Destination): string[] {
  const word = protocolOf(protocol);
  return word && isIPv4(address) && isPort(port) ? [`${address} . ${word} . ${port}`] : [];
}

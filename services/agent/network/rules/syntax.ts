// Pieces of nft's syntax that the base rules and the policy rules share. They are written for nft 1.0.6 and Linux 5.10.

import { createHash } from 'node:crypto';
import { addressAt, formatCidr, numberToAddress, parseCidr } from '../../../../libs/basics/net/ipv4.ts';
import { ALIAS_RANGE } from '../../../../libs/model/network/addresses.ts';
import { TENANT_USERS } from '../../../../libs/model/tenants/namespaces.ts';
import {
  type MachineView,
  POD_LINK_PREFIX,
  VXLAN_LINK,
  VXLAN_PORT,
  WIREGUARD_LINK,
  WIREGUARD_PORT,
} from '../machine-view.ts';
import { REFUSE_CHAIN } from './names.ts';

export const LOOPBACK = '127.0.0.1';
export const LOOPBACK_RANGE = parseCidr('127.0.0.0/8');

export const setOf = (items: readonly (string | number)[]): string => `{ ${items.join(', ')} }`;

export const LOOPBACKS = formatCidr(LOOPBACK_RANGE);
export const POD_LINKS = `"${POD_LINK_PREFIX}*"`;
export const OVERLAY_LINKS = setOf([`"${VXLAN_LINK}"`, `"${WIREGUARD_LINK}"`]);
export const OVERLAY_PORTS = [WIREGUARD_PORT, VXLAN_PORT];
export const TENANT_SOCKET = `meta skuid ${TENANT_USERS.first}-${TENANT_USERS.last}`;
export const REFUSE = `goto ${REFUSE_CHAIN}`;

/** The key of a set of addresses with ports, and a packet's value for it. */
export const DESTINATION_TYPE = 'ipv4_addr . inet_proto . inet_service';
export const DESTINATION = 'ip daddr . meta l4proto . th dport';

/** One mask matches the gateway of every subnet, so that no rule changes when a node joins. */
export function fromGateway({ podRange, network }: MachineView): string {
  const mask = 2 ** 32 - podRange.size + 2 ** (32 - network.subnetPrefixLength) - 1;
  return `ip saddr & ${numberToAddress(mask)} == ${addressAt(podRange, 1)}`;
}

/** The ranges whose addresses exist only as translations. */
export const virtualRanges = ({ serviceRange }: MachineView): string =>
  setOf([serviceRange, ALIAS_RANGE].map(formatCidr));

/** A bit of the connection's mark. Berth translated the flow's destination, or the flow is a pod's call to api. */
export const SERVICE_MARK = '0x20000000';
/** A bit of the connection's mark. The UDP flow began when its destination was already open. */
export const CURRENT_MARK = '0x40000000';

/** A bit of the connection's mark. The flow was sent to a port of this machine, which an engine then translated. */
export const ENGINE_MARK = '0x08000000';

export const hasMark = (bit: string): string => `ct mark & ${bit} != 0`;
export const lacksMark = (bit: string): string => `ct mark & ${bit} == 0`;
export const setMark = (bit: string): string => `ct mark set ct mark | ${bit}`;
export const clearMarks = (...bits: string[]): string =>
  `ct mark set ct mark & 0x${(~bits.reduce((all, bit) => all | Number(bit), 0) >>> 0).toString(16)}`;

/** Stands for users' text in a name. */
export const digestOf = (text: string): string => createHash('sha256').update(text).digest('hex').slice(0, 20);

export type Protocol = 'tcp' | 'udp' | 'sctp';

const PROTOCOLS = new Map<string, Protocol>([
  ['', 'tcp'],
  ['TCP', 'tcp'],
  ['UDP', 'udp'],
  ['SCTP', 'sctp'],
]);

/** nft's word for a protocol as manifests write it. */
export const protocolOf = (name: string): Protocol | undefined => PROTOCOLS.get(name);
export const isPort = (port: number): boolean => Number.isInteger(port) && port > 0 && port < 65_536;

/** A translation from or to such a port could capture the overlay's packets, or forge them. */
export const isOverlayPort = (protocol: Protocol, port: number): boolean =>
  protocol === 'udp' && OVERLAY_PORTS.includes(port);

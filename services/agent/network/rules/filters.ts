// Which new flows may cross the machine, or end at it. These hooks run just before a firewall's.

import { formatCidr } from '../../../../libs/basics/net/ipv4.ts';
import { DNS_PORT, type MachineView, NODE_LINK, VXLAN_PORT } from '../machine-view.ts';
import { DEFER_REFUSAL } from './engine-ports.ts';
import { VXLAN_PEERS } from './guards.ts';
import {
  ALL_NODE_ADDRESSES,
  EGRESS_CHAIN,
  INGRESS_CHAIN,
  NODE_ADDRESSES,
  REFUSE_CHAIN,
  SENTINEL_CHAIN,
} from './names.ts';
import {
  ENGINE_MARK,
  fromGateway,
  lacksMark,
  OVERLAY_LINKS,
  OVERLAY_PORTS,
  POD_LINKS,
  REFUSE,
  SERVICE_MARK,
  setMark,
  setOf,
} from './syntax.ts';
import type { Chain, Fragment } from './table.ts';

export const API_ADDRESSES = 'api-addresses';

const DNS_CLIENTS = 'dns-clients';
/** For each pod. One server answers them all, so a flood must be dropped before it fills that server's queue. */
export const DNS_QUERIES_PER_SECOND = 2_000;
const DNS_LIMIT = `limit rate over ${DNS_QUERIES_PER_SECOND}/second burst ${DNS_QUERIES_PER_SECOND} packets`;

const ESTABLISHED = 'ct state established,related accept';

/**
 * A program that needs forwarding, such as Docker, finds it on and cannot say so. But it translates its traffic, or keeps it
 * among its bridges. So this runs after every translation.
 */
const unclaimedForwarding = ({ podRange }: MachineView): Chain => ({
  hook: 'type filter hook postrouting priority 200',
  rules: [
    'ct state established,related,untracked accept',
    'ct status snat,dnat accept',
    'meta nfproto ipv6 accept',
    'meta iif 0 accept',
    'fib saddr type local accept',
    `ip daddr ${formatCidr(podRange)} accept`,
    'meta iifkind "bridge" meta oifkind "bridge" accept',
    'drop',
  ],
});

export function filters(view: MachineView): Fragment {
  const toDns = `ip daddr ${view.gateway} meta l4proto { tcp, udp } th dport ${DNS_PORT}`;
  return {
    sets: {
      [NODE_ADDRESSES]: 'type ipv4_addr',
      [ALL_NODE_ADDRESSES]: 'type ipv4_addr',
      [API_ADDRESSES]: 'type ipv4_addr . inet_service',
      [DNS_CLIENTS]: 'type ipv4_addr; flags dynamic, timeout; timeout 10s; size 65535',
    },
    chains: {
      [REFUSE_CHAIN]: {
        rules: [
          DEFER_REFUSAL,
          'meta l4proto tcp reject with tcp reset',
          // SCTP takes an unreachable port for a passing fault.
          'meta l4proto sctp reject with icmp type prot-unreachable',
          'reject',
        ],
      },
      [SENTINEL_CHAIN]: { rules: [] },
      forward: {
        hook: 'type filter hook forward priority -10',
        rules: [
          'tcp flags & syn == syn jump clamp-mss',
          ESTABLISHED,
          `iifname ${POD_LINKS} jump from-pod`,
          `iifname ${OVERLAY_LINKS} oifname != ${POD_LINKS} drop`,
          `oifname ${POD_LINKS} goto to-pod`,
          `oifname ${OVERLAY_LINKS} goto to-pod-network`,
          `oifname "${NODE_LINK}" ${REFUSE}`,
          // An engine would masquerade its container's packet, and a peer would take it for this machine's.
          `udp dport ${VXLAN_PORT} ip daddr @${VXLAN_PEERS} ip saddr != @${NODE_ADDRESSES} drop`,
          `jump ${SENTINEL_CHAIN}`,
        ],
      },
      input: {
        hook: 'type filter hook input priority -10',
        rules: [
          `udp dport ${DNS_PORT} ip daddr ${view.gateway} iifname ${POD_LINKS} update @${DNS_CLIENTS} { ip saddr ${DNS_LIMIT} } drop`,
          ESTABLISHED,
          `${toDns} goto to-dns`,
          `iifname ${POD_LINKS} goto from-pod`,
        ],
      },
      'clamp-mss': {
        rules: ['iifname', 'oifname'].flatMap((side) =>
          [POD_LINKS, OVERLAY_LINKS].map((links) => `${side} ${links} tcp option maxseg size set rt mtu`),
        ),
      },
      'from-pod': {
        rules: [
          // What is not tracked would leave without being masqueraded.
          'ct state != new drop',
          `udp dport ${setOf(OVERLAY_PORTS)} ${REFUSE}`,
          `ip daddr . tcp dport @${API_ADDRESSES} ${setMark(SERVICE_MARK)} accept`,
          `${lacksMark(ENGINE_MARK)} jump ${EGRESS_CHAIN}`,
        ],
      },
      'to-pod': { rules: ['jump to-pod-network', `jump ${INGRESS_CHAIN}`] },
      'to-pod-network': {
        rules: ['ct state != new drop', `ip saddr != ${formatCidr(view.podRange)} ${lacksMark(SERVICE_MARK)} drop`],
      },
      'to-dns': {
        rules: [
          `iifname ${POD_LINKS} accept`,
          'iif lo accept',
          `iifname ${OVERLAY_LINKS} ${fromGateway(view)} accept`,
          'drop',
        ],
      },
      ...(view.ownsForwarding && { 'unclaimed-forwarding': unclaimedForwarding(view) }),
    },
  };
}

// What every packet passes before it is tracked. Each rule here costs throughput.

import { formatCidr } from '../../../../libs/basics/net/ipv4.ts';
import { DNS_PORT, type MachineView, VXLAN_PORT, VXLAN_SOURCE_PORTS } from '../machine-view.ts';
import { LOOPBACKS, OVERLAY_LINKS, POD_LINKS } from './syntax.ts';
import type { Fragment } from './table.ts';
import { ENTER_ZONE } from './udp-flows.ts';

/** Each local pod's link, with its address. */
export const POD_SOURCES = 'pod-sources';
export const VXLAN_PEERS = 'vxlan-peers';

/** The destination port of the packet that an ICMP error quotes. */
const QUOTED_PORT = '@th,240,16';

export function guards({ podRange, gateway }: MachineView): Fragment {
  const pods = formatCidr(podRange);
  const vxlan = `udp dport ${VXLAN_PORT} udp sport ${VXLAN_SOURCE_PORTS.first}-${VXLAN_SOURCE_PORTS.last}`;
  return {
    sets: { [POD_SOURCES]: 'type ifname . ipv4_addr', [VXLAN_PEERS]: 'type ipv4_addr' },
    chains: {
      'guard-prerouting': {
        hook: 'type filter hook prerouting priority -300',
        rules: [
          // Untracked, VXLAN costs less, and no translation can capture it.
          `${vxlan} ip saddr @${VXLAN_PEERS} iifname != ${POD_LINKS} notrack accept`,
          ENTER_ZONE,
          // Berth's links have route_localnet, so the kernel would deliver what is addressed to loopback.
          `iifname ${POD_LINKS} ip daddr != ${LOOPBACKS} iifname . ip saddr @${POD_SOURCES} accept`,
          `iifname ${POD_LINKS} drop`,
          `udp dport ${VXLAN_PORT} fib daddr type { local, broadcast, multicast } drop`,
          `iifname ${OVERLAY_LINKS} ip saddr ${pods} ip daddr ${pods} accept`,
          `iifname ${OVERLAY_LINKS} drop`,
          'iif lo accept',
          `ip saddr ${pods} drop`,
          `ip daddr ${pods} drop`,
        ],
      },
      'guard-output': {
        hook: 'type filter hook output priority -300',
        rules: [
          `${vxlan} ip daddr @${VXLAN_PEERS} notrack accept`,
          ENTER_ZONE,
          // While the agent is away, the kernel would refuse lookups. Resolvers retry after silence, but not after a refusal.
          `tcp sport ${DNS_PORT} ip saddr ${gateway} tcp flags & rst == rst tcp sequence 0 drop`,
          `icmp type destination-unreachable icmp code port-unreachable ip saddr ${gateway} ${QUOTED_PORT} ${DNS_PORT} drop`,
        ],
      },
    },
  };
}

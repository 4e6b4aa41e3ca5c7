// Which client may use which kind of frontend, and what source its flow gets. Only a flow's first packet comes here.

import { isIPv4 } from 'node:net';
import { contains, formatCidr } from '../../../../libs/basics/net/ipv4.ts';
import { forwardingAddressOf } from '../../../../libs/model/network/addresses.ts';
import type { MachineView } from '../machine-view.ts';
import { FRONTENDS } from './frontends.ts';
import { POD_SOURCES } from './guards.ts';
import { ALL_NODE_ADDRESSES, OUTSIDE_ROUTERS, OUTWARD_MARK } from './names.ts';
import {
  clearMarks,
  DESTINATION,
  DESTINATION_TYPE,
  ENGINE_MARK,
  hasMark,
  LOOPBACKS,
  lacksMark,
  OVERLAY_LINKS,
  OVERLAY_PORTS,
  POD_LINKS,
  REFUSE,
  SERVICE_MARK,
  setMark,
  TENANT_SOCKET,
  virtualRanges,
} from './syntax.ts';
import type { Chain, Fragment } from './table.ts';

/**
 * The nodes and routers that lack the pod network. No other machine may use published ports: its pods and its tenants'
 * processes come from its address too, and would pass for the node.
 */
export const HOST_PORT_CLIENTS = 'host-port-clients';

const LOCAL = 'fib daddr type local';
const NODE_PORTS = `meta l4proto . th dport vmap @${FRONTENDS.nodePort}`;
const lookUp = (map: string): string => `${DESTINATION} vmap @${map}`;

/** Node ports are open where the router faces outward. */
function outwardNodePorts({ router }: MachineView): string[] {
  const host = router?.host ?? '';
  if (host === '0.0.0.0' || host === '::') return [`${LOCAL} ${NODE_PORTS}`];
  return isIPv4(host) ? [`ip daddr ${host} ${NODE_PORTS}`] : [];
}

/** Runs before an engine's translations. A translation ends the hook, so only a flow that has one keeps the marks. */
const destinationHook = (hook: string, rules: readonly string[]): Chain => ({
  hook: `type nat hook ${hook} priority -110`,
  rules: ['meta nfproto != ipv4 accept', setMark(SERVICE_MARK), ...rules, clearMarks(SERVICE_MARK, OUTWARD_MARK)],
});

function destinations(view: MachineView): Record<string, Chain> {
  const services = [lookUp(FRONTENDS.internal), `ip daddr ${virtualRanges(view)} ${REFUSE}`];
  const openToAll = [`${LOCAL} ${lookUp(FRONTENDS.hostPort)}`, lookUp(FRONTENDS.external)];
  const published = `${LOCAL} ${lookUp(FRONTENDS.published)}`;
  return {
    'translate-prerouting': destinationHook('prerouting', ['jump translate-arrival']),
    'translate-output': destinationHook('output', ['jump translate-machine']),
    'translate-arrival': {
      rules: [
        `iifname ${POD_LINKS} goto translate-pod`,
        `iifname ${OVERLAY_LINKS} ${lookUp(FRONTENDS.peer)}`,
        `iifname ${OVERLAY_LINKS} return`,
        // The kernel discards a neighbour's packet to loopback only after this hook, and not if it has been translated.
        `ip daddr ${LOOPBACKS} return`,
        ...openToAll,
        ...outwardNodePorts(view),
        `ip saddr @${HOST_PORT_CLIENTS} ${published}`,
      ],
    },
    'translate-pod': {
      rules: [...services, ...openToAll, `ip daddr @${ALL_NODE_ADDRESSES} ${NODE_PORTS}`, ...outwardNodePorts(view)],
    },
    'translate-machine': {
      rules: [
        // The router process knows which Services such a socket may reach.
        `${TENANT_SOCKET} goto translate-tenant`,
        ...services,
        ...openToAll,
        published,
        lookUp(FRONTENDS.loopback),
        `ip daddr ${LOOPBACKS} return`,
        ...outwardNodePorts(view),
      ],
    },
    'translate-tenant': {
      rules: [
        `ip daddr ${formatCidr(view.podRange)} ${REFUSE}`,
        `ip daddr ${virtualRanges(view)} ${REFUSE}`,
        ...openToAll,
      ],
    },
  };
}

function sources({ podRange, gateway, subnets }: MachineView): Record<string, Chain> {
  const pods = formatCidr(podRange);
  const asGateway = `snat ip to ${gateway}`;
  const forwarders = subnets.filter(({ subnet }) => contains(subnet, gateway));
  // A UDP server that listens on every address answers from the one that routes choose. For a client on the pod network
  // that is the gateway, and the answer would match no flow.
  const toMachine = `meta l4proto udp ${hasMark(SERVICE_MARK)} ip saddr ${pods} ip daddr != ${pods} snat ip to ip daddr`;
  return {
    'translate-input': { hook: 'type nat hook input priority 90', rules: [toMachine] },
    // Before an engine's masquerade, which would give its containers the gateway's address.
    'translate-postrouting': {
      hook: 'type nat hook postrouting priority 90',
      rules: [
        `oif lo ${toMachine}`,
        'oif lo accept',
        `oifname ${POD_LINKS} goto source-to-pod`,
        `oifname ${OVERLAY_LINKS} goto source-to-overlay`,
        `ip saddr ${pods} goto source-to-outside`,
        `${hasMark(SERVICE_MARK)} ${lacksMark(ENGINE_MARK)} fib saddr type != local goto source-to-outside`,
      ],
    },
    // With ports chosen in order, two flows that begin together can be given the same one, and one loses a packet.
    'source-to-outside': {
      rules: [
        // Replies to one of the overlay's ports would be taken for its packets.
        `meta l4proto udp masquerade to :${Math.max(...OVERLAY_PORTS) + 1}-65535 fully-random`,
        'masquerade fully-random',
      ],
    },
    'source-to-pod': {
      rules: [`oifname . ip saddr @${POD_SOURCES} ${asGateway}`, `ip saddr ${LOOPBACKS} ${asGateway}`],
    },
    'source-to-overlay': {
      rules: [
        `ip saddr ${pods} accept`,
        `fib saddr type local ${asGateway}`,
        ...forwarders.map(({ subnet }) => `snat ip to ${forwardingAddressOf(subnet)} fully-random`),
      ],
    },
  };
}

export function translation(view: MachineView): Fragment {
  const { nodePort, ...byAddress } = FRONTENDS;
  const maps = Object.values(byAddress).map((map) => [map, `type ${DESTINATION_TYPE} : verdict`]);
  return {
    sets: {
      ...Object.fromEntries(maps),
      [nodePort]: 'type inet_proto . inet_service : verdict',
      [HOST_PORT_CLIENTS]: 'type ipv4_addr',
      [OUTSIDE_ROUTERS]: 'type ipv4_addr',
    },
    chains: { ...destinations(view), ...sources(view) },
  };
}

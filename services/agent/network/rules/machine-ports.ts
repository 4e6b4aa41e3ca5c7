// The frontends that belong to the machine and its pods, and to no Service.

import { contains } from '../../../../libs/basics/net/ipv4.ts';
import { gatewayOf, nodeServicesAddressOf } from '../../../../libs/model/network/addresses.ts';
import { type AttachedPod, DNS_PORT, type MachineView } from '../machine-view.ts';
import { FRONTENDS, Frontends, isUsable, type SocketAddress } from './frontends.ts';
import { LOOPBACK, LOOPBACK_RANGE, protocolOf } from './syntax.ts';
import type { Fragment } from './table.ts';

export function apiAddressesOf({ routes }: MachineView): SocketAddress[] {
  return routes
    .apiAddresses()
    .map((text) => text.split(':'))
    .map(([address = '', port]) => ({ address, port: Number(port) }))
    .filter((each) => isUsable('tcp', each));
}

/** DNS, the router and api, at the node services address. */
export function nodeServices(view: MachineView): Fragment {
  const frontends = new Frontends();
  const at = (port: number): SocketAddress => ({ address: nodeServicesAddressOf(view.serviceRange), port });
  const dns = { address: view.gateway, port: DNS_PORT };
  for (const protocol of ['udp', 'tcp'] as const) {
    frontends.lead(FRONTENDS.internal, { protocol, from: at(53), to: dns });
    // One server answers for all of the machine's nodes.
    for (const { subnet } of view.subnets) {
      frontends.lead(FRONTENDS.peer, { protocol, from: { address: gatewayOf(subnet), port: DNS_PORT }, to: dns });
    }
  }
  for (const port of view.router?.ports ?? []) {
    const to = { address: LOOPBACK, port };
    frontends.lead(FRONTENDS.internal, { protocol: 'tcp', from: at(port), to, outward: true });
  }
  for (const to of apiAddressesOf(view)) {
    if (!contains(LOOPBACK_RANGE, to.address)) continue;
    frontends.lead(FRONTENDS.internal, { protocol: 'tcp', from: at(to.port), to });
  }
  return frontends.fragment();
}

export function hostPorts({ subnets, network }: MachineView, pod: AttachedPod): Fragment {
  const frontends = new Frontends();
  const nodeAddress = subnets.find(({ node }) => node === pod.node)?.address ?? '';
  for (const { protocol: name, podPort, hostPort, hostIp, fixed } of pod.ports) {
    const protocol = protocolOf(name);
    if (!protocol || !(fixed || network.publishesPorts)) continue;
    const from = { address: hostIp === '' || hostIp === '0.0.0.0' ? nodeAddress : hostIp, port: hostPort };
    const to = { address: pod.address, port: podPort };
    frontends.lead(fixed ? FRONTENDS.hostPort : FRONTENDS.published, { protocol, from, to, outward: fixed });
  }
  return frontends.fragment();
}

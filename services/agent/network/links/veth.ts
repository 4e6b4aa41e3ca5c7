// The routed link between the machine and one pod.

import { addressToNumber } from '../../../../libs/basics/net/ipv4.ts';
import { SH } from '../../system/shell.ts';
import { configureLink, linkExists } from '../host/sysctls.ts';
import { POD_LINK_PREFIX } from '../machine-view.ts';
import { asScript, type KernelState, macOf, neighbourCommand, routeCommand, runIp } from './kernel-state.ts';
import type { OpenNamespace } from './pod-namespace.ts';

const MACHINE_END_MAC = '02:b2:00:00:00:01';
const podMacOf = (address: string): string => macOf('02:b3', address);

export const podLinkOf = (address: string): string =>
  `${POD_LINK_PREFIX}${addressToNumber(address).toString(16).padStart(8, '0')}`;

export interface Veth {
  readonly address: string;
  /** Of the pod's own subnet. */
  readonly gateway: string;
  /** The source of the machine's own traffic. */
  readonly source: string;
  readonly mtu: number;
}

/** Defaults are set only for a new link, which lacks route_localnet. After that the pod may have set its own. */
const POD_END_SCRIPT = `cd /proc/sys/net
if grep -qx 0 ipv4/conf/eth0/route_localnet; then
  if grep -qx 1024 ipv4/ip_unprivileged_port_start; then echo 0 >ipv4/ip_unprivileged_port_start; fi
  if grep -qx '1.0' ipv4/ping_group_range; then echo 0 2147483647 >ipv4/ping_group_range || echo 0 0 >ipv4/ping_group_range; fi
fi
echo 1 >ipv4/conf/eth0/route_localnet
if [ -d ipv6/conf/eth0 ]; then echo 1 >ipv6/conf/eth0/disable_ipv6; fi
exec ip -batch -`;

const routeTo = ({ address, source }: Veth): string =>
  routeCommand({ destination: `${address}/32`, link: podLinkOf(address), source });

/** `namespacePath` is given if the link is yet to be made. */
export function machineEndCommands(veth: Veth, namespacePath: string | undefined): string[] {
  const { address, mtu } = veth;
  const link = podLinkOf(address);
  const podEnd = `name eth0 address ${podMacOf(address)} netns ${namespacePath}`;
  return [
    ...(namespacePath ? [`link add ${link} address ${MACHINE_END_MAC} type veth peer ${podEnd}`] : []),
    `link set ${link} mtu ${mtu} up`,
    neighbourCommand(`${address} dev ${link}`, podMacOf(address)),
    routeTo(veth),
  ];
}

export function podEndCommands({ address, gateway, mtu }: Veth): string[] {
  return [
    'link set lo up',
    `link set eth0 mtu ${mtu} up`,
    `address replace ${address}/32 dev eth0`,
    neighbourCommand(`${gateway} dev eth0`, MACHINE_END_MAC),
    `route replace default via ${gateway} dev eth0 onlink`,
  ];
}

/** Makes the link if it is missing. A new link carries nothing until the pod's end is up. */
export async function configureMachineEnd(veth: Veth, namespace: OpenNamespace): Promise<void> {
  const link = podLinkOf(veth.address);
  await runIp(machineEndCommands(veth, linkExists(link) ? undefined : namespace.heldPath));
  configureLink(link);
}

export async function configurePodEnd(veth: Veth, namespace: OpenNamespace): Promise<void> {
  await namespace.run([SH, '-ec', POD_END_SCRIPT], asScript(podEndCommands(veth)));
}

export async function deleteLink(link: string): Promise<void> {
  if (!linkExists(link)) return;
  await runIp([`link delete ${link}`]).catch((error) => {
    // The kernel deletes the link by itself soon after the pod's namespace ends.
    if (linkExists(link) && !/Cannot find device|No such device/.test(error.message)) throw error;
  });
}

/** Returns the test of whether the machine's end of a link is as it should be. */
export function vethCheckOf({ links, routes, neighbours }: KernelState): (veth: Veth) => boolean {
  const applied = new Set(routes.filter(({ isOwn }) => isOwn).map(routeCommand));
  return (veth) => {
    const name = podLinkOf(veth.address);
    const link = links.get(name);
    const hasNeighbour = neighbours.get(`${veth.address} dev ${name}`) === podMacOf(veth.address);
    return link?.isUp === true && link.mtu === veth.mtu && hasNeighbour && applied.has(routeTo(veth));
  };
}

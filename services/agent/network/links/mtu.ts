import { runTool, SH } from '../../system/shell.ts';
import { asScript, isOwnLink, type KernelState } from './kernel-state.ts';
import { machinesOf, type Peer } from './peers.ts';

/** WireGuard's over IPv4. VXLAN's is 50, and one figure for both lets a pair change over without resizing pods' links. */
const OVERLAY_OVERHEAD = 60;
const ETHERNET_MTU = 1_500;
/** Every IPv4 link carries this much, so a peer that reports less is not believed. */
const LEAST_MTU = 576;
const GREATEST_MTU = 65_535;

/** Of the link that has the address. Where that is loopback or there is none, the default route's link stands in. */
export function linkMtuOf(address: string, { links, routes }: KernelState): number {
  const [, holder] = [...links].find(([name, { addresses }]) => name !== 'lo' && addresses.includes(address)) ?? [];
  const outward = links.get(routes.find(({ destination }) => destination === '0.0.0.0/0')?.link ?? '');
  return Math.min((holder ?? outward)?.mtu ?? ETHERNET_MTU, GREATEST_MTU);
}

/** The MTUs of the routes that lead to the peers, and of those routes' links. */
async function routeMtusOf(peers: readonly Peer[], { links }: KernelState): Promise<number[]> {
  if (peers.length === 0) return [];
  const queries = machinesOf(peers).map((address) => `route get fibmatch ${address}`);
  // A query fails for a peer to which there is no route, as on a machine that is offline.
  const found = await runTool([SH, '-c', 'ip -force -batch - || true'], asScript(queries));
  const names = new Set(found.match(/(?<= dev )\S+/g));
  const ofLinks = [...names].flatMap((name) => (isOwnLink(name) ? [] : (links.get(name)?.mtu ?? [])));
  return [...ofLinks, ...[...new Set(found.match(/(?<= mtu (lock )?)\d+/g))].map(Number)];
}

/** The largest packet that a pod can send to any peer without its being fragmented. */
export async function findPodMtu(address: string, peers: readonly Peer[], kernel: KernelState): Promise<number> {
  const others = [...(await routeMtusOf(peers, kernel)), ...new Set(peers.map(({ mtu }) => mtu))];
  return Math.min(linkMtuOf(address, kernel), ...others.filter((mtu) => mtu >= LEAST_MTU)) - OVERLAY_OVERHEAD;
}

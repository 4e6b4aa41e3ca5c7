import { messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import { trimmedLines } from '../../../../libs/basics/text/trim.ts';
import { runTool } from '../../system/shell.ts';
import { configureLink } from '../host/sysctls.ts';
import { NODE_LINK, VXLAN_LINK, WIREGUARD_LINK } from '../machine-view.ts';
import { type KernelState, readKernelState, runIp } from './kernel-state.ts';
import { planFdb, planLinks, planRoutes, type WantedLinks } from './link-plan.ts';
import type { Peer } from './peers.ts';

async function syncFdb(peers: readonly Peer[]): Promise<void> {
  const listed = await runTool(['bridge', '-json', 'fdb', 'show', 'dev', VXLAN_LINK]);
  const entries: { mac: string; dst?: string }[] = JSON.parse(listed);
  await runIp(planFdb(peers, new Map(entries.flatMap(({ mac, dst }) => (dst ? [[mac, dst]] : [])))), 'bridge');
}

/**
 * Makes the node link and the overlay as wanted, and changes nothing that already is. Resolves to what failed, since a
 * broken overlay must not keep local pods from starting.
 */
export async function syncMachineLinks(
  wanted: WantedLinks,
  found: KernelState,
  syncWireguard: (peers: readonly Peer[]) => Promise<void>,
): Promise<string[]> {
  const problems: string[] = [];
  const attempt = (what: string, work: Promise<void>): Promise<unknown> =>
    work.catch((error) => problems.push(`${what}: ${trimmedLines(messageOf(error))[0]}`));

  const linkCommands = planLinks(wanted, found);
  await attempt('a link of the pod network cannot be made', runIp(linkCommands));
  const kernel = linkCommands.length > 0 ? await readKernelState() : found;
  for (const link of [NODE_LINK, VXLAN_LINK, WIREGUARD_LINK]) if (kernel.links.has(link)) configureLink(link);
  if (kernel.links.has(VXLAN_LINK)) await attempt("VXLAN's peers cannot be set", syncFdb(wanted.peers));
  if (kernel.links.has(WIREGUARD_LINK)) await attempt("WireGuard's peers cannot be set", syncWireguard(wanted.peers));
  await attempt("the pod network's routes cannot be set", runIp(planRoutes(wanted, kernel)));
  return problems;
}

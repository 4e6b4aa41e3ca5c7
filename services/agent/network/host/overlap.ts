import { type Cidr, formatCidr, overlaps, tryParseCidr } from '../../../../libs/basics/net/ipv4.ts';
import type { KernelRoute } from '../links/kernel-state.ts';

/** The default route, and the two halves with which a VPN overrides it, claim no address in particular. */
const SHORTEST_CLAIM = 2;

/** Names a route of the machine's that one of the ranges would hide, or be hidden by. */
export function findOverlap(
  ranges: Readonly<Record<string, Cidr>>,
  routes: readonly KernelRoute[],
): string | undefined {
  for (const { destination, link, table, isOwn } of routes) {
    const claimed = isOwn ? undefined : tryParseCidr(destination);
    if (claimed === undefined || claimed.prefixLength < SHORTEST_CLAIM) continue;
    const [name, range] = Object.entries(ranges).find(([, each]) => overlaps(each, claimed)) ?? [];
    if (range === undefined) continue;
    const route = `${destination}${link ? ` on ${link}` : ''}${table === 'main' ? '' : ` in table ${table}`}`;
    return `the ${name} range ${formatCidr(range)} overlaps this machine's route to ${route}`;
  }
  return undefined;
}

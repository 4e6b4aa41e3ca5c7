import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import type { Ownership } from './ownership.ts';

const FORWARDING = 'ipv4/ip_forward';
/** The kernel overwrites it whenever forwarding is turned on or off. */
const REDIRECTS = 'ipv4/conf/all/accept_redirects';

const pathOf = (name: string): string => `/proc/sys/net/${name}`;
const read = (name: string): string => readFileSync(pathOf(name), 'utf8').trim();

function write(name: string, value: string): void {
  if (read(name) !== value) writeFileSync(pathOf(name), value);
}

/** Unlike /sys/class/net, /proc/sys/net shows the reader's own network namespace. */
export const linkExists = (link: string): boolean => existsSync(pathOf(`ipv4/conf/${link}`));

/** For each of Berth's own links. */
export function configureLink(link: string): void {
  write(`ipv4/conf/${link}/route_localnet`, '1');
  // The higher of a link's value and the machine's counts, so this is loose even where the machine is strict.
  write(`ipv4/conf/${link}/rp_filter`, '2');
  if (existsSync(pathOf(`ipv6/conf/${link}`))) write(`ipv6/conf/${link}/disable_ipv6`, '1');
}

/** Whether forwarding is on only for Berth's sake, or is about to be. That is recorded before it is turned on. */
export async function claimForwarding(ownership: Ownership): Promise<boolean> {
  if (ownership.originalSysctls() === undefined && read(FORWARDING) === '0') {
    await ownership.saveOriginalSysctls({ [FORWARDING]: '0', [REDIRECTS]: read(REDIRECTS) });
  }
  return ownership.originalSysctls() !== undefined;
}

export const enableForwarding = (): void => write(FORWARDING, '1');

export function restoreSysctls(ownership: Ownership): void {
  for (const [name, value] of Object.entries(ownership.originalSysctls() ?? {})) write(name, value);
}

import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';

/** Values of sysctls, by their paths under /proc/sys/net. */
export type Sysctls = Readonly<Record<string, string>>;

export interface SysctlRecord {
  /** What they were before Berth changed them. Undefined if it has changed none. */
  originalSysctls(): Sysctls | undefined;
  saveOriginalSysctls(sysctls: Sysctls | undefined): Promise<void>;
}

const FORWARDING = 'ipv4/ip_forward';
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

/** Forwarding, and the values that the kernel overwrites whenever that is turned on or off. */
function readForwardingSysctls(): Sysctls {
  const ofLinks = readdirSync(pathOf('ipv4/conf')).map((link) => `ipv4/conf/${link}/forwarding`);
  const names = [FORWARDING, REDIRECTS, ...ofLinks.filter((name) => read(name) !== '0')];
  return Object.fromEntries(names.map((name) => [name, read(name)]));
}

/** Whether forwarding is on only for Berth's sake, or is about to be. That is recorded before it is turned on. */
export async function claimForwarding(record: SysctlRecord): Promise<boolean> {
  if (record.originalSysctls() === undefined && read(FORWARDING) === '0') {
    await record.saveOriginalSysctls(readForwardingSysctls());
  }
  return record.originalSysctls() !== undefined;
}

export const enableForwarding = (): void => write(FORWARDING, '1');

export function restoreSysctls(record: SysctlRecord): void {
  for (const [name, value] of Object.entries(record.originalSysctls() ?? {})) {
    if (existsSync(pathOf(name))) write(name, value);
  }
}

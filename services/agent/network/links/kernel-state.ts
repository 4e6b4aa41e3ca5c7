import { runTool } from '../../system/shell.ts';
import { ENGINE_BRIDGE_PREFIXES, NODE_LINK, POD_LINK_PREFIX, VXLAN_LINK, WIREGUARD_LINK } from '../machine-view.ts';

/** Marks Berth's routes. No routing daemon is known to use the number. */
export const ROUTE_PROTOCOL = '74';

const POD_LINK = new RegExp(`^${POD_LINK_PREFIX}[0-9a-f]{8}$`);
export const isPodLink = (link: string): boolean => POD_LINK.test(link);
export const isOwnLink = (link: string): boolean =>
  isPodLink(link) || [NODE_LINK, VXLAN_LINK, WIREGUARD_LINK].includes(link);
export const isEngineBridge = (link: string): boolean =>
  ENGINE_BRIDGE_PREFIXES.some((prefix) => link.startsWith(prefix));

export interface KernelLink {
  readonly mtu: number;
  readonly isUp: boolean;
  readonly mac: string | undefined;
  /** The address that a VXLAN link sends from. */
  readonly local: string | undefined;
  readonly addresses: readonly string[];
}

export interface Route {
  /** In CIDR notation. */
  readonly destination: string;
  /** Without one, the destination is unreachable. */
  readonly link?: string;
  readonly via?: string;
  readonly source?: string;
}

export interface KernelRoute extends Route {
  readonly table: string;
  readonly isOwn: boolean;
}

/** The machine's IPv4 configuration at one moment. */
export interface KernelState {
  readonly links: ReadonlyMap<string, KernelLink>;
  /** Of every table. */
  readonly routes: readonly KernelRoute[];
  /** The MACs of permanent neighbours, by "<address> dev <link>". */
  readonly neighbours: ReadonlyMap<string, string>;
}

type Listings = [
  { ifname: string; mtu: number; flags: string[]; address?: string; linkinfo?: { info_data?: { local?: string } } }[],
  { ifname?: string; addr_info?: { local: string }[] }[],
  { dst: string; dev?: string; gateway?: string; prefsrc?: string; table?: string; protocol?: string }[],
  { dst: string; dev: string; lladdr: string }[],
];

export const asScript = (commands: readonly string[]): string => `${commands.join('\n')}\n`;

/** Runs commands of `ip`, or of `bridge`, in one process. One that fails does not keep the rest from running. */
export async function runIp(commands: readonly string[], program = 'ip'): Promise<void> {
  if (commands.length > 0) await runTool([program, '-force', '-batch', '-'], asScript(commands));
}

export function routeCommand({ destination, link, via, source }: Route): string {
  if (link === undefined) return `route replace unreachable ${destination} proto ${ROUTE_PROTOCOL}`;
  return `route replace ${destination}${via ? ` via ${via} onlink` : ''} dev ${link} src ${source} proto ${ROUTE_PROTOCOL}`;
}

export const neighbourCommand = (neighbour: string, mac: string): string =>
  `neigh replace ${neighbour} lladdr ${mac} nud permanent`;

/** A locally administered MAC that holds the address. udev replaces only a MAC that the kernel chose. */
export function macOf(prefix: string, address: string): string {
  return [prefix, ...address.split('.').map((octet) => Number(octet).toString(16).padStart(2, '0'))].join(':');
}

/** Where other machines may reach this one, beside `address`. */
export function otherAddressesOf(address: string, { links }: Pick<KernelState, 'links'>): string[] {
  return [...links]
    .flatMap(([name, { addresses }]) => (isOwnLink(name) || isEngineBridge(name) ? [] : addresses))
    .filter((each) => each !== address && !each.startsWith('127.'));
}

export async function readKernelState(): Promise<KernelState> {
  const queries = ['link show', 'address show', 'route show table all', 'neigh show nud permanent'];
  const output = await runTool(['ip', '-4', '-json', '-details', '-batch', '-'], asScript(queries));
  const [links, addresses, routes, neighbours] = JSON.parse(`[${output.trim().split('\n').join()}]`) as Listings;
  const addressesOf = new Map(addresses.map(({ ifname, addr_info = [] }) => [ifname, addr_info]));
  return {
    links: new Map(
      links.map(({ ifname, mtu, flags, address, linkinfo }) => [
        ifname,
        {
          mtu,
          isUp: flags.includes('UP'),
          mac: address,
          local: linkinfo?.info_data?.local,
          addresses: addressesOf.get(ifname)?.map(({ local }) => local) ?? [],
        },
      ]),
    ),
    routes: routes.map(({ dst, dev, gateway, prefsrc, table = 'main', protocol }) => ({
      destination: dst === 'default' ? '0.0.0.0/0' : dst.includes('/') ? dst : `${dst}/32`,
      link: dev,
      via: gateway,
      source: prefsrc,
      table,
      isOwn: protocol === ROUTE_PROTOCOL || isOwnLink(dev ?? ''),
    })),
    neighbours: new Map(neighbours.map(({ dst, dev, lladdr }) => [`${dst} dev ${dev}`, lladdr])),
  };
}

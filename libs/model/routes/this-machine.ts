import { networkInterfaces } from 'node:os';
import type { RouteTable } from './route-table.ts';

/** What the routes mean on one machine. */
export interface ThisMachine {
  /** The names of its nodes, in a cluster that has a Network. */
  readonly nodes: ReadonlySet<string>;
  /** One of its nodes has a subnet, and has been told to set it up. */
  readonly hasPodNetwork: boolean;
  hasAddress(address: string): boolean;
}

export function ownAddresses(): string[] {
  return Object.values(networkInterfaces()).flatMap((each) => each?.map(({ address }) => address) ?? []);
}

export function thisMachineIn(table: Pick<RouteTable, 'nodes' | 'network'>, addresses: readonly string[]): ThisMachine {
  const hasAddress = (address: string): boolean =>
    /^(127\.[\d.]+|localhost)$/.test(address) || addresses.includes(address);
  const own = [...table.nodes].filter(([, { address }]) => hasAddress(address));
  return {
    nodes: new Set(own.map(([name]) => name)),
    hasPodNetwork: Boolean(table.network()?.inUse) && own.some(([, { subnet }]) => subnet !== ''),
    hasAddress,
  };
}

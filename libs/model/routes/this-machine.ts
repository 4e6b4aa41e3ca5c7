import { networkInterfaces } from 'node:os';
import type { RouteTable } from './route-table.ts';
import type { RoutesCache } from './routes-cache.ts';

/** A machine may get its address after Berth has started. */
const ADDRESSES_VALID_MS = 5_000;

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

function thisMachineIn(table: Pick<RouteTable, 'nodes' | 'network'>, addresses: readonly string[]): ThisMachine {
  const hasAddress = (address: string): boolean =>
    /^(127\.[\d.]+|localhost)$/.test(address) || addresses.includes(address);
  const own = [...table.nodes].filter(([, { address }]) => hasAddress(address));
  return {
    nodes: new Set(own.map(([name]) => name)),
    hasPodNetwork: Boolean(table.network()?.inUse) && own.some(([, { subnet }]) => subnet !== ''),
    hasAddress,
  };
}

/** Returns a function that gives the same object until the nodes, the network or the machine's addresses change. */
export function createMachineWatch(
  { table, onChange }: Pick<RoutesCache, 'table' | 'onChange'>,
  readAddresses: () => string[],
): () => ThisMachine {
  let addresses: string[] = [];
  let readAtMs = -Infinity;
  let known: ThisMachine | undefined;
  onChange(({ network }) => {
    if (network) known = undefined;
  });
  return () => {
    if (performance.now() - readAtMs > ADDRESSES_VALID_MS) {
      const now = readAddresses();
      if (String(now) !== String(addresses)) known = undefined;
      [addresses, readAtMs] = [now, performance.now()];
    }
    known ??= thisMachineIn(table, addresses);
    return known;
  };
}

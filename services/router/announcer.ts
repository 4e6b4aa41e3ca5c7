import type { RouterService } from '../../gen/berth/internal/v1/routes_pb.ts';
import { messageOf } from '../../libs/basics/errors/berth-error.ts';
import { ADDRESSES_PER_ROUTER_MAX, ANNOUNCE_PERIOD_MS } from '../../libs/model/routes/outside-routers.ts';
import type { RouteTable } from '../../libs/model/routes/route-table.ts';
import type { ThisMachine } from '../../libs/model/routes/this-machine.ts';
import type { Client } from '../../libs/transport/rpc/client.ts';

/** A node that starts beside the router has this long to register. */
const NODE_WAIT_MS = 15_000;
const NODES_SAMPLED = 32;

interface AnnouncerOptions {
  readonly table: Pick<RouteTable, 'entries' | 'network' | 'nodes'>;
  readonly api: Client<typeof RouterService>;
  machine(): ThisMachine;
  /** This machine's address as the one at `address` sees it. */
  sourceFor(address: string): Promise<string>;
  nowMs(): number;
}

/**
 * A machine without a node has no pod network, so its router has nodes publish pods' ports to it. Returns the function
 * that tells api whatever is due, and resolves to what went wrong.
 */
export function createAnnouncer({
  table,
  api,
  machine,
  sourceFor,
  nowMs,
}: AnnouncerOptions): (signal: AbortSignal) => Promise<string[]> {
  let hasRoutesSinceMs: number | undefined;
  let announced = { addresses: [] as string[], atMs: -Infinity };

  async function announce(listed: readonly string[], signal: AbortSignal): Promise<void> {
    const isListed = announced.addresses.every((address) => listed.includes(address));
    if (isListed && nowMs() - announced.atMs < ANNOUNCE_PERIOD_MS) return;
    const nodes = [...table.nodes.values()].filter(({ subnet }) => subnet !== '').slice(0, NODES_SAMPLED);
    if (nodes.length === 0) return;
    const sources = await Promise.all(nodes.map(({ address }) => sourceFor(address).catch(() => [])));
    const claimed = [...new Set(sources.flat())].slice(0, ADDRESSES_PER_ROUTER_MAX);
    const { addresses } = await api.announceRouter({ addresses: claimed }, { signal });
    announced = { addresses, atMs: nowMs() };
  }

  async function withdraw(listed: readonly string[], signal: AbortSignal): Promise<void> {
    const addresses = listed.filter(machine().hasAddress).slice(0, ADDRESSES_PER_ROUTER_MAX);
    if (addresses.length > 0) await api.announceRouter({ addresses, withdraw: true }, { signal });
  }

  return async (signal) => {
    if (table.entries.size === 0) return [];
    // The wait does not begin with the Network: pods may move to a new one at once, and would be out of reach meanwhile.
    hasRoutesSinceMs ??= nowMs();
    const listed = table.network()?.outsideRouters;
    if (listed === undefined) return [];
    try {
      if (machine().nodes.size > 0) await withdraw(listed, signal);
      else if (nowMs() - hasRoutesSinceMs >= NODE_WAIT_MS) await announce(listed, signal);
      return [];
    } catch (error) {
      return [`cannot tell api whether this router's machine has a node: ${messageOf(error)}`];
    }
  };
}

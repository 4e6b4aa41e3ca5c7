import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import type { Session } from './affinity.ts';
import { type Balancer, connectTo } from './balancer.ts';
import type { PodAddress } from './route-table.ts';

/** Joins two connections. Either may finish sending and still receive; a failure of one ends both. */
export function splice(left: Duplex, right: Duplex): void {
  for (const [from, to] of [
    [left, right],
    [right, left],
  ] as const) {
    from.on('error', () => from.destroy());
    // What `from` sent before it closed may still be on its way out of `to`.
    from.on('close', () => to.end(() => to.destroy()));
    if (from.destroyed) to.destroy();
    else from.pipe(to);
  }
}

/** Connects a TCP client to one of `targets`. If none accepts, the client is reset. */
export async function forwardConnection(
  client: Socket,
  balancer: Balancer,
  targets: () => readonly PodAddress[],
  session?: Session,
): Promise<void> {
  client.on('error', () => client.destroy());
  for await (const target of balancer.attempts(targets, session)) {
    const upstream = await connectTo(target).catch(() => undefined);
    if (upstream) return splice(client, upstream);
  }
  if (!client.destroyed) client.resetAndDestroy();
}

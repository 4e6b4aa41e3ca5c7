import type { NodeStatus } from '../../../gen/berth/v1/cluster_pb.ts';
import { sleep } from '../../../libs/basics/async/wait.ts';
import { createOfferCache } from '../../../libs/model/nodes/offer-cache.ts';
import type { Bus } from '../../../libs/transport/bus/bus.ts';
import { createListeners } from '../../../libs/transport/feed/listeners.ts';
import type { Cache } from '../../../libs/transport/manager/term.ts';

const TICKS_PER_LIFETIME = 20;

/** The nodes' offers that have not expired. */
export interface OfferPool extends Cache {
  usable(node: string): NodeStatus | undefined;
  /** The time since the node's last offer. Undefined if it has made none. */
  ageMs(node: string): number | undefined;
  /** Called when `usable` has a new answer for a node, until `signal` aborts. */
  onChange(listener: (node: string) => void, signal: AbortSignal): void;
  /** True once the pool has listened for a whole offer lifetime. A node without an offer is then really silent. */
  isWarmedUp(): boolean;
  forget(node: string): void;
}

export function createOfferPool(options: { bus: Bus; cluster: string; lifetimeMs: number }): OfferPool {
  const { bus, cluster, lifetimeMs } = options;
  const cache = createOfferCache({ bus, cluster });
  const listeners = createListeners<NodeStatus>();
  /** The tick at which each usable offer arrived, oldest first. */
  const receivedAtTick = new Map<string, number>();
  let tick = 0;

  cache.onOffer(({ node, status }, previous) => {
    const wasUsable = receivedAtTick.delete(node);
    receivedAtTick.set(node, tick);
    if (!wasUsable || status !== previous?.status) listeners.notify(node, status, previous?.status);
  });

  /** Age is counted in ticks while the bus is connected. A suspended process adds one tick, and a bus outage none. */
  async function expire(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      await sleep(lifetimeMs / TICKS_PER_LIFETIME, signal);
      if (bus.isConnected()) tick++;
      for (const [node, received] of receivedAtTick) {
        if (tick - received <= TICKS_PER_LIFETIME) break;
        receivedAtTick.delete(node);
        listeners.notify(node, undefined, cache.offers.get(node)?.status);
      }
    }
  }

  return {
    usable: (node) => (receivedAtTick.has(node) ? cache.offers.get(node)?.status : undefined),
    ageMs(node) {
      const offer = cache.offers.get(node);
      return offer && performance.now() - offer.receivedAtMs;
    },
    onChange: listeners.add,
    isWarmedUp: () => tick > TICKS_PER_LIFETIME,
    forget(node) {
      cache.forget(node);
      receivedAtTick.delete(node);
    },
    run: async (signal) => void (await Promise.all([cache.run(signal), expire(signal)])),
    catchUp: cache.catchUp,
  };
}

import type { NodeStatus } from '../../../gen/berth/v1/cluster_pb.ts';
import { sleep } from '../../../libs/basics/async/wait.ts';
import { createOfferCache } from '../../../libs/model/nodes/offer-cache.ts';
import type { Bus } from '../../../libs/transport/bus/bus.ts';
import { createListeners } from '../../../libs/transport/feed/listeners.ts';
import type { Cache } from '../../../libs/transport/manager/term.ts';

const TICKS_PER_LIFETIME = 20;

/** The offers that are fresh enough to place on. */
export interface OfferPool extends Cache {
  usable(node: string): NodeStatus | undefined;
  /** Since the node's last offer. Undefined if it has made none. */
  ageMs(node: string): number | undefined;
  /** Called when `usable` has a new answer for a node, until `signal` aborts. */
  onChange(listener: (node: string) => void, signal: AbortSignal): void;
  /** Whether it has listened for a whole lifetime, so that a node without an offer is really silent. */
  hasHeardAll(): boolean;
  forget(node: string): void;
}

export function createOfferPool(options: { bus: Bus; cluster: string; lifetimeMs: number }): OfferPool {
  const { bus, cluster, lifetimeMs } = options;
  const book = createOfferCache({ bus, cluster });
  const listeners = createListeners<NodeStatus>();
  /** The tick at which each usable offer was heard, oldest first. */
  const heardAt = new Map<string, number>();
  let tick = 0;

  book.onOffer(({ node, status }, previous) => {
    const wasUsable = heardAt.delete(node);
    heardAt.set(node, tick);
    if (!wasUsable || status !== previous?.status) listeners.notify(node, status, previous?.status);
  });

  /** Age is counted in ticks taken while connected, so a long sleep is one tick and an outage of the bus none. */
  async function expire(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      await sleep(lifetimeMs / TICKS_PER_LIFETIME, signal);
      if (bus.isConnected()) tick++;
      for (const [node, heard] of heardAt) {
        if (tick - heard <= TICKS_PER_LIFETIME) break;
        heardAt.delete(node);
        listeners.notify(node, undefined, book.offers.get(node)?.status);
      }
    }
  }

  return {
    usable: (node) => (heardAt.has(node) ? book.offers.get(node)?.status : undefined),
    ageMs(node) {
      const offer = book.offers.get(node);
      return offer && performance.now() - offer.receivedAtMs;
    },
    onChange: listeners.add,
    hasHeardAll: () => tick > TICKS_PER_LIFETIME,
    forget(node) {
      book.forget(node);
      heardAt.delete(node);
    },
    run: async (signal) => void (await Promise.all([book.run(signal), expire(signal)])),
    catchUp: book.catchUp,
  };
}

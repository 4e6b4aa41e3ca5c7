import type { Bus } from './bus.ts';

const DELAY_MAX_MS = 40;

/** Mulberry32: the same numbers for the same seed. */
export function seededRandom(seed: number): () => number {
  let state = seed;
  return () => {
    state = (state + 0x6d2b79f5) | 0;
    let mixed = Math.imul(state ^ (state >>> 15), state | 1);
    mixed ^= mixed + Math.imul(mixed ^ (mixed >>> 7), mixed | 61);
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32;
  };
}

export interface FaultyBus extends Bus {
  readonly faults: { dropped: number; repeated: number; delayed: number };
}

/** Drops, repeats and delays `rate` of all deliveries each, replies included. A delayed message is overtaken. */
export function withFaults(bus: Bus, { seed, rate }: { seed: number; rate: number }): FaultyBus {
  const random = seededRandom(seed);
  const faults = { dropped: 0, repeated: 0, delayed: 0 };

  async function mangle(deliver: () => void | Promise<void>): Promise<void> {
    const later = () => new Promise((resolve) => setTimeout(resolve, 1 + random() * DELAY_MAX_MS)).then(deliver);
    const fault = (['dropped', 'repeated', 'delayed'] as const)[Math.floor(random() / rate)];
    if (fault === undefined) return deliver();
    faults[fault]++;
    if (fault === 'repeated') await Promise.all([deliver(), later()]);
    else if (fault === 'delayed') await later();
  }

  return {
    ...bus,
    faults,
    subscribe(pattern, handler) {
      let active = true;
      const unsubscribe = bus.subscribe(pattern, (message) => {
        const respond = (data: Uint8Array) => void mangle(() => message.respond(data));
        return mangle(() => (active ? handler({ ...message, respond }) : undefined));
      });
      return () => {
        active = false;
        unsubscribe();
      };
    },
  };
}

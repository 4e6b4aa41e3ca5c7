import { createInFlight } from './in-flight.ts';

/**
 * Runs work in order of arrival, with a limit on how much runs at once. Work never starts during the call that
 * submits it, and a failure affects only its own caller.
 */
export type Limiter = <Result>(work: () => Promise<Result>) => Promise<Result>;

export function createLimiter(limit: number): Limiter {
  const waiting = new Set<() => void>();
  let running = 0;
  return async (work) => {
    await new Promise<void>((start) => {
      if (running >= limit) return void waiting.add(start);
      running++;
      start();
    });
    try {
      return await work();
    } finally {
      const [next] = waiting;
      if (next && waiting.delete(next)) next();
      else running--;
    }
  };
}

/** A separate limiter for each key, which is kept only while that key has work. */
export interface KeyedLimiter {
  run<Result>(key: string, work: () => Promise<Result>): Promise<Result>;
  /** Resolves the next time that no key has work. */
  idle(): Promise<void>;
}

export function createKeyedLimiter(limitPerKey: number): KeyedLimiter {
  const queues = new Map<string, { limiter: Limiter; size: number }>();
  const inFlight = createInFlight();
  return {
    async run(key, work) {
      const queue = queues.get(key) ?? { limiter: createLimiter(limitPerKey), size: 0 };
      queues.set(key, queue);
      queue.size++;
      inFlight.begin();
      try {
        return await queue.limiter(work);
      } finally {
        if (--queue.size === 0) queues.delete(key);
        inFlight.end();
      }
    },
    idle: inFlight.idle,
  };
}

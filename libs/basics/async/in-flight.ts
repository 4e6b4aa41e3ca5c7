import { createDeferred, type Deferred } from './wait.ts';

/** Counts work that a shutdown should wait for. */
export interface InFlight {
  begin(): void;
  end(): void;
  /** Resolves the next time that nothing is under way. */
  idle(): Promise<void>;
}

export function createInFlight(): InFlight {
  let count = 0;
  let waiting: Deferred<void> | undefined;
  return {
    begin: () => void count++,
    end() {
      if (--count > 0) return;
      waiting?.resolve();
      waiting = undefined;
    },
    async idle() {
      if (count === 0) return;
      waiting ??= createDeferred();
      await waiting.promise;
    },
  };
}

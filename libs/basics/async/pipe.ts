import { createWakeup } from './wakeup.ts';

/** Carries items from any number of senders to one reader. A sender that awaits goes no faster than the reader. */
export interface Pipe<Item> extends AsyncIterable<Item> {
  /** Resolves once the reader has taken the item, or never will. */
  send(item: Item): Promise<void>;
  /** The reader gets the items already sent, and then the end or the error. Only the first call counts. */
  end(error?: unknown): void;
}

/** When `signal` aborts, reading ends at once and unread items are dropped. */
export function createPipe<Item>(signal: AbortSignal): Pipe<Item> {
  const waiting: { item: Item; release(): void }[] = [];
  const wakeup = createWakeup();
  let ending: { error?: unknown } | undefined = signal.aborted ? {} : undefined;

  function drop(): void {
    ending ??= {};
    signal.removeEventListener('abort', drop);
    for (const { release } of waiting.splice(0)) release();
  }
  signal.addEventListener('abort', drop);

  return {
    send: (item) =>
      new Promise((release) => {
        if (ending) return release();
        waiting.push({ item, release });
        wakeup.notify();
      }),
    end(error) {
      ending ??= { error };
      wakeup.notify();
    },
    async *[Symbol.asyncIterator]() {
      try {
        while (!signal.aborted) {
          const next = waiting.shift();
          if (next) {
            next.release();
            yield next.item;
          } else if (ending?.error !== undefined) throw ending.error;
          else if (ending) return;
          else await wakeup.wait(signal);
        }
      } finally {
        drop();
      }
    },
  };
}

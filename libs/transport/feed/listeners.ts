/** `next` is missing when the item is gone, and `previous` when it is new. */
export type ChangeListener<Item> = (key: string, next: Item | undefined, previous: Item | undefined) => void;

export interface Listeners<Item> {
  /** Calls `listener` after each later change, until `signal` aborts. It does not replay what is already held. */
  add(listener: ChangeListener<Item>, signal?: AbortSignal): void;
  notify: ChangeListener<Item>;
}

export function createListeners<Item>(): Listeners<Item> {
  const listeners = new Set<ChangeListener<Item>>();
  return {
    add(listener, signal) {
      if (signal?.aborted) return;
      listeners.add(listener);
      signal?.addEventListener('abort', () => listeners.delete(listener));
    },
    notify(key, next, previous) {
      for (const listener of listeners) listener(key, next, previous);
    },
  };
}

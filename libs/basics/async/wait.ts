import { setMaxListeners } from 'node:events';

/** A longer delay would make a timer fire at once. */
export const TIMER_MAX_MS = 2 ** 31 - 1;

/** Resolves after `ms`, or as soon as `signal` aborts. Never rejects. */
export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal?.aborted) return resolve();
    const wake = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener('abort', wake);
      resolve();
    };
    const timer = setTimeout(wake, Math.min(ms, TIMER_MAX_MS));
    signal?.addEventListener('abort', wake);
  });
}

export function untilAborted(signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal.aborted) resolve();
    else signal.addEventListener('abort', () => resolve(), { once: true });
  });
}

/** Whether `work` settled within `ms`. */
export async function settlesWithin(ms: number, work: Promise<unknown>): Promise<boolean> {
  const settled = new AbortController();
  const stopWaiting = (): void => settled.abort();
  work.then(stopWaiting, stopWaiting);
  await sleep(ms, settled.signal);
  return settled.signal.aborted;
}

/** A controller that also aborts when `parent` does, and that any number of tasks may listen to. */
export function createScope(parent?: AbortSignal): AbortController {
  const scope = new AbortController();
  setMaxListeners(0, scope.signal);
  if (parent?.aborted) scope.abort();
  else if (parent) {
    const abort = (): void => scope.abort();
    parent.addEventListener('abort', abort);
    scope.signal.addEventListener('abort', () => parent.removeEventListener('abort', abort));
  }
  return scope;
}

export function backoffMs(failures: number, { firstMs, maxMs }: { firstMs: number; maxMs: number }): number {
  return Math.min(maxMs, firstMs * 2 ** Math.max(0, failures - 1));
}

export interface Deferred<Value> {
  readonly promise: Promise<Value>;
  resolve(value: Value): void;
  reject(error: unknown): void;
}

export function createDeferred<Value = void>(): Deferred<Value> {
  let resolve!: (value: Value) => void;
  let reject!: (error: unknown) => void;
  const promise = new Promise<Value>((onValue, onError) => {
    resolve = onValue;
    reject = onError;
  });
  return { promise, resolve, reject };
}

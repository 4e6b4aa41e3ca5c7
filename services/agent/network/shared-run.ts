import { createLimiter } from '../../../libs/basics/async/limiter.ts';

/** Returns a function that resolves after a run of `work` that began after the call. Callers that wait together share one. */
export function createSharedRun(work: () => Promise<void>): () => Promise<void> {
  const oneAtATime = createLimiter(1);
  let next: Promise<void> | undefined;
  return () =>
    (next ??= oneAtATime(() => {
      next = undefined;
      return work();
    }));
}

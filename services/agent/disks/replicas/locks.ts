import type { Limiter } from '../../../../libs/basics/async/limiter.ts';
import { createDeferred, settlesWithin } from '../../../../libs/basics/async/wait.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';

/** Queues for all the locks at once, so two callers never hold one each. It lets go of them all after `waitMs`. */
export async function withLocks<Result>(
  locks: readonly Limiter[],
  work: () => Promise<Result>,
  waitMs?: number,
): Promise<Result> {
  const released = createDeferred();
  const take = (lock: Limiter): Promise<void> =>
    new Promise((taken) => {
      void lock(() => {
        taken();
        return released.promise;
      });
    });
  try {
    const taking = Promise.all(locks.map(take));
    if (waitMs !== undefined && !(await settlesWithin(waitMs, taking)))
      throw new BerthError('Unavailable', 'its primary copy is busy with an import, an export or the like');
    await taking;
    return await work();
  } finally {
    released.resolve();
  }
}

import { backoffMs, sleep } from '../../../libs/basics/async/wait.ts';
import { BerthError, hasCode } from '../../../libs/basics/errors/berth-error.ts';
import { CONFLICT_ROUNDS_MAX } from './limits.ts';
import { describeLocated, type Located } from './lookup.ts';

/** Runs `attempt` again while it loses a race with another writer. It must read afresh what its write relies on. */
export async function retryConflicts<Result>(attempt: () => Promise<Result>): Promise<Result> {
  for (let round = 1; ; round++) {
    try {
      return await attempt();
    } catch (error) {
      if (!hasCode(error, 'Aborted') || round === CONFLICT_ROUNDS_MAX) throw error;
      await sleep(Math.random() * 5 * round);
    }
  }
}

/**
 * Waits before another attempt at a write of this object, or fails once there have been too many. The wait doubles, so
 * that writers on several replicas that share a key, as all do under one quota, spread out.
 */
export async function backOff(attempts: number, located: Located): Promise<void> {
  if (attempts === CONFLICT_ROUNDS_MAX) throw new BerthError('Aborted', `${describeLocated(located)} keeps changing`);
  await sleep(Math.random() * backoffMs(attempts, { firstMs: 5, maxMs: 1_000 }));
}

import { sleep } from '../../../libs/basics/async/wait.ts';
import { hasCode } from '../../../libs/basics/errors/berth-error.ts';
import { CONFLICT_ROUNDS_MAX } from './limits.ts';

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

import { createDeferred, createScope, sleep } from '../../../../libs/basics/async/wait.ts';
import { BerthError } from '../../../../libs/basics/errors/berth-error.ts';

export interface HedgeOptions {
  readonly members: number;
  /** How long a member is waited for before the next is asked beside it. It doubles with each round. */
  readonly headStartMs: number;
  readonly timeoutMs: number;
  /** Whether another member might do better. Any other error is an answer. */
  isOutage(error: unknown): boolean;
}

export interface Hedge {
  /** The member that answered last, by its index. */
  preferred(): number;
  /** `work` may be under way on several members at once, so it must be safe to repeat. */
  ask<Answer>(work: (member: number) => Promise<Answer>, headStartMs?: number): Promise<Answer>;
}

/**
 * A member that is frozen or cut off fails no call, and waiting for its deadline would cost a lease. A healthy one
 * that passed a write to a leader which has just died is as silent, so the asking goes round until one answers.
 */
export function createHedge({ members, headStartMs: usualMs, timeoutMs, isOutage }: HedgeOptions): Hedge {
  let preferred = 0;

  async function ask<Answer>(work: (member: number) => Promise<Answer>, headStartMs = usualMs): Promise<Answer> {
    const outcome = createDeferred<{ answer: Answer; member: number }>();
    const first = preferred;
    const failed = new Set<number>();
    const asking = createScope();

    async function goRound(): Promise<void> {
      const untilMs = performance.now() + timeoutMs;
      for (let turn = 0; !asking.signal.aborted && performance.now() < untilMs; turn++) {
        const member = (first + turn) % members;
        if (failed.has(member)) continue;
        const headStart = createScope(asking.signal);
        work(member).then(
          (answer) => outcome.resolve({ answer, member }),
          (error) => {
            if (isOutage(error) && failed.add(member).size < members) return headStart.abort();
            asking.abort();
            outcome.reject(error);
          },
        );
        const waitMs = headStartMs * 2 ** Math.floor(turn / members);
        await sleep(Math.min(waitMs, untilMs - performance.now()), headStart.signal);
      }
    }

    void goRound().then(() => outcome.reject(new BerthError('DeadlineExceeded', 'no member answered in time')));
    const { answer, member } = await outcome.promise.finally(() => asking.abort());
    preferred = member;
    return answer;
  }

  return { preferred: () => preferred, ask };
}

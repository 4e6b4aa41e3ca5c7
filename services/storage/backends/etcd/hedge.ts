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
 * Hedged requests. A member that is frozen or cut off fails no call, and waiting for its deadline would cost a lease, so
 * the next member is asked too. A healthy member is just as silent if it passed a write to a leader that then died.
 * The members are therefore asked again, in rotation, until one answers.
 */
export function createHedge({ members, headStartMs: usualMs, timeoutMs, isOutage }: HedgeOptions): Hedge {
  let preferred = 0;

  async function ask<Answer>(work: (member: number) => Promise<Answer>, headStartMs = usualMs): Promise<Answer> {
    const result = createDeferred<{ answer: Answer; member: number }>();
    const first = preferred;
    const failed = new Set<number>();
    const pending = createScope();

    async function askInRotation(): Promise<void> {
      const untilMs = performance.now() + timeoutMs;
      for (let attempt = 0; !pending.signal.aborted && performance.now() < untilMs; attempt++) {
        const member = (first + attempt) % members;
        if (failed.has(member)) continue;
        const headStart = createScope(pending.signal);
        work(member).then(
          (answer) => result.resolve({ answer, member }),
          (error) => {
            if (isOutage(error) && failed.add(member).size < members) return headStart.abort();
            pending.abort();
            result.reject(error);
          },
        );
        const waitMs = headStartMs * 2 ** Math.floor(attempt / members);
        await sleep(Math.min(waitMs, untilMs - performance.now()), headStart.signal);
      }
    }

    void askInRotation().then(() => result.reject(new BerthError('DeadlineExceeded', 'no member answered in time')));
    const { answer, member } = await result.promise.finally(() => pending.abort());
    preferred = member;
    return answer;
  }

  return { preferred: () => preferred, ask };
}

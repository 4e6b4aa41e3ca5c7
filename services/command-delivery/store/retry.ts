import { backoffMs, sleep } from '../../../libs/basics/async/wait.ts';
import { BerthError, hasCode } from '../../../libs/basics/errors/berth-error.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';

const RETRY = { firstMs: 20, maxMs: 1_000 };

export function termEnded(): BerthError {
  return new BerthError('Unavailable', 'this command-delivery replica no longer leads');
}

/** Retries `work` until it returns a value, or the term ends. `work` returns undefined when it has lost a race. */
export async function untilStored<Value>(
  { signal, log }: Pick<Term, 'signal' | 'log'>,
  work: () => Promise<Value | undefined>,
): Promise<Value> {
  for (let failures = 0; !signal.aborted; ) {
    try {
      const value = await work();
      if (value !== undefined) return value;
    } catch (err) {
      if (!(err instanceof BerthError) || hasCode(err, 'InvalidArgument')) throw err;
      if (++failures % 10 === 1 && !signal.aborted) log.warn({ err }, 'not stored yet; still trying');
      await sleep(backoffMs(failures, RETRY), signal);
    }
  }
  throw termEnded();
}

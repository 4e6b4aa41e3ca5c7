import { createScope } from '../../../../libs/basics/async/wait.ts';
import { BerthError, refuse } from '../../../../libs/basics/errors/berth-error.ts';

const CHECK_PERIOD_MS = 1_000;

/** Runs `work`, and stops it once `objection` gives a reason to. That reason is then the failure. */
export async function whileWanted<Result>(
  parent: AbortSignal,
  objection: () => Promise<string | undefined>,
  work: (signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  const scope = createScope(parent);
  let reason: string | undefined;
  const timer = setInterval(async () => {
    reason ??= await objection().catch(() => undefined);
    if (reason) scope.abort();
  }, CHECK_PERIOD_MS);
  try {
    return await work(scope.signal);
  } catch (error) {
    if (parent.aborted) throw new BerthError('Aborted', 'it was stopped', { cause: error });
    if (reason) refuse(reason);
    throw error;
  } finally {
    clearInterval(timer);
    scope.abort();
  }
}

import { sleep } from '../../libs/basics/async/wait.ts';
import { BerthError } from '../../libs/basics/errors/berth-error.ts';
import type { BerthClient } from '../../libs/client/berth/client.ts';

const POLL_MS = 50;
/** A cluster that has not got over a fault in this time never will. */
const RECOVERY_TIMEOUT_MS = 90_000;

type Condition = () => boolean | Promise<boolean>;

export async function becomesTrue(condition: Condition, withinMs: number): Promise<boolean> {
  for (const untilMs = performance.now() + withinMs; performance.now() < untilMs; await sleep(POLL_MS)) {
    if (await condition()) return true;
  }
  return false;
}

export async function waitFor(what: string, condition: Condition): Promise<void> {
  if (!(await becomesTrue(condition, RECOVERY_TIMEOUT_MS)))
    throw new Error(`waited ${RECOVERY_TIMEOUT_MS / 1000} s for ${what}`);
}

/** Undefined if Berth failed the call, which under faults it may. Any other error is the harness's own. */
export async function attempt<Result>(call: Promise<Result>): Promise<Result | undefined> {
  try {
    return await call;
  } catch (error) {
    if (error instanceof BerthError) return undefined;
    throw error;
  }
}

/** Asks each client in turn, until one has an answer that is not undefined. */
export async function retryUntilAnswered<Answer>(
  clients: readonly BerthClient[],
  what: string,
  ask: (client: BerthClient) => Promise<Answer | undefined>,
): Promise<Answer> {
  let answer: Answer | undefined;
  let count = 0;
  await waitFor(what, async () => {
    answer = await attempt(ask(clients[count++ % clients.length] as BerthClient));
    return answer !== undefined;
  });
  return answer as Answer;
}

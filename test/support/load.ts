import { sleep } from '../../libs/basics/async/wait.ts';

const REQUEST_PERIOD_MS = 10;
/** Three are usual. A starved machine gets fewer requests, and not a queue that grows until they time out. */
const IN_FLIGHT_MAX = 10;

/** Calls `ask`, which must not reject, 100 times a second until `work` ends. Returns every answer. */
export async function underLoad<Answer>(
  ask: (index: number) => Promise<Answer>,
  work: () => Promise<unknown>,
): Promise<Answer[]> {
  const answers: Promise<Answer>[] = [];
  const stop = new AbortController();
  const load = (async () => {
    // After a stall it makes up at most a second, and does not flood.
    for (let dueMs = performance.now(); !stop.signal.aborted; ) {
      dueMs = Math.max(dueMs, performance.now() - 1000) + REQUEST_PERIOD_MS;
      answers.push(ask(answers.length));
      await Promise.all([sleep(dueMs - performance.now()), answers.at(-IN_FLIGHT_MAX)]);
    }
  })();
  try {
    await work();
  } finally {
    stop.abort();
    await load;
  }
  return Promise.all(answers);
}

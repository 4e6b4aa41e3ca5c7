import { sleep } from '../../../libs/basics/async/wait.ts';
import { createWakeup } from '../../../libs/basics/async/wakeup.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import type { FencedCommit } from './commit.ts';

const CONFLICT_PAUSE_MS = 20;

/** Returns a function that marks a key. The keys marked meanwhile are decided together, and again until that lands. */
export function startBatchWriter(
  term: Term,
  commit: FencedCommit,
  { name, decide }: { name: string; decide(keys: string[]): Transaction[] },
): (key: string) => void {
  const marked = new Set<string>();
  const wakeup = createWakeup();

  term.addRunnable(name, async (signal) => {
    while (!signal.aborted) {
      if (marked.size === 0) await wakeup.wait(signal);
      const keys = [...marked];
      marked.clear();
      let landed = false;
      try {
        landed = await commit(decide(keys));
      } finally {
        if (!landed) for (const key of keys) marked.add(key);
      }
      if (!landed) await sleep(CONFLICT_PAUSE_MS, signal);
    }
  });

  return (key) => {
    marked.add(key);
    wakeup.notify();
  };
}

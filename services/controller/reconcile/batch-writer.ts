import { sleep } from '../../../libs/basics/async/wait.ts';
import { createWakeup } from '../../../libs/basics/async/wakeup.ts';
import type { Term } from '../../../libs/transport/manager/term.ts';
import type { Transaction } from '../../../libs/transport/store/operations.ts';
import type { FencedCommit } from './commit.ts';

const CONFLICT_PAUSE_MS = 20;

interface BatchWriterOptions {
  readonly name: string;
  /** How long to let keys gather after each batch. */
  readonly pauseMs?: number;
  decide(keys: string[]): Transaction[];
}

/**
 * Returns a function that marks a key as dirty. All dirty keys are decided and committed as one batch, and a batch
 * that meets a conflict is decided again.
 */
export function startBatchWriter(
  term: Term,
  commit: FencedCommit,
  { name, pauseMs, decide }: BatchWriterOptions,
): (key: string) => void {
  const dirty = new Set<string>();
  const wakeup = createWakeup();

  term.addRunnable(name, async (signal) => {
    while (!signal.aborted) {
      if (dirty.size === 0) await wakeup.wait(signal);
      const keys = [...dirty];
      dirty.clear();
      let landed = false;
      try {
        landed = await commit(decide(keys));
      } finally {
        if (!landed) for (const key of keys) dirty.add(key);
      }
      if (!landed || pauseMs) await sleep(pauseMs ?? CONFLICT_PAUSE_MS, signal);
    }
  });

  return (key) => {
    dirty.add(key);
    wakeup.notify();
  };
}

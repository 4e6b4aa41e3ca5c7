import { sleep } from '../../libs/async/wait.ts';

const POLL_MS = 50;
/** A cluster that has not got over a fault in this time never will. */
export const PATIENCE_MS = 90_000;

type Condition = () => boolean | Promise<boolean>;

export async function becomesTrue(condition: Condition, withinMs: number): Promise<boolean> {
  for (const untilMs = performance.now() + withinMs; performance.now() < untilMs; await sleep(POLL_MS)) {
    if (await condition()) return true;
  }
  return false;
}

export async function waitFor(what: string, condition: Condition): Promise<void> {
  if (!(await becomesTrue(condition, PATIENCE_MS))) throw new Error(`waited ${PATIENCE_MS / 1000} s for ${what}`);
}

import { BerthError } from '../../../libs/basics/errors/berth-error.ts';

const BATCH_MAX = 20_000;

/** How many times a write is planned again after losing a race, before the caller is told. */
export const CONFLICT_ROUNDS_MAX = 20;

export function checkBatchSize(count: number): void {
  if (count <= BATCH_MAX) return;
  throw new BerthError('ResourceExhausted', `one call takes at most ${BATCH_MAX} objects, not ${count}`);
}

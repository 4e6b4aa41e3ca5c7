/** Another pass is not worth making after one this quick, or after this many. */
const QUICK_PASS_MS = 1_000;
const PASSES_ENOUGH = 5;
const PASSES_MAX = 30;

export interface PauseEstimate {
  readonly next: 'stop the pods' | 'copy again' | 'give up';
  /** 0 while only the first pass, which copies everything, has been measured. */
  readonly estimateMs: number;
}

/**
 * Estimates how long the pods would be stopped for the final pass, and decides whether to stop them now. Each pass
 * copies what changed during the one before, so the final one takes no longer than the latest, unless passes are
 * getting slower.
 */
export function estimatePause(passesMs: readonly number[], maxPauseMs: number): PauseEstimate {
  const [latest = 0, previous, third] = passesMs.toReversed();
  if (previous === undefined) return { next: 'copy again', estimateMs: 0 };
  const estimateMs = Math.ceil(latest * Math.min(2, Math.max(1, latest / previous)));
  if (estimateMs <= maxPauseMs) {
    const isGaining = latest > QUICK_PASS_MS && latest < 0.8 * previous && passesMs.length < PASSES_ENOUGH;
    return { next: isGaining ? 'copy again' : 'stop the pods', estimateMs };
  }
  const isStuck = third !== undefined && Math.min(latest, previous) > Math.max(maxPauseMs, 0.9 * third);
  return { next: isStuck || passesMs.length >= PASSES_MAX ? 'give up' : 'copy again', estimateMs };
}

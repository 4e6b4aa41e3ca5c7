/** Converts a stored time to the monotonic clock, so that a later change of the wall clock moves no deadline. */
export function monotonicMsOf(time: string): number {
  return performance.now() + Math.min(0, Date.parse(time) - Date.now());
}

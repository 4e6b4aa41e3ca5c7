/** A stored time on this process's monotonic clock, so that setting the wall clock later moves no deadline. */
export function monotonicMsOf(time: string): number {
  return performance.now() + Math.min(0, Date.parse(time) - Date.now());
}

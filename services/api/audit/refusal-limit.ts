const WINDOW_MS = 60_000;
export const REFUSALS_PER_SOURCE = 10;
const REFUSALS_IN_ALL = 60;

/**
 * Anyone can cause a refusal, so only so many are recorded each minute. One address cannot use up the whole limit. When
 * a window ends, `onSuppressed` gets the number of refusals that were left out.
 */
export function createRefusalLimit(onSuppressed: (count: number) => void) {
  const bySource = new Map<string, number>();
  let admitted = 0;
  let suppressed = 0;
  let timer: NodeJS.Timeout | undefined;

  function endWindow(): void {
    clearTimeout(timer);
    if (suppressed > 0) onSuppressed(suppressed);
    bySource.clear();
    [admitted, suppressed, timer] = [0, 0, undefined];
  }

  return {
    endWindow,
    admits(source: string): boolean {
      timer ??= setTimeout(endWindow, WINDOW_MS).unref();
      const count = bySource.get(source) ?? 0;
      if (count >= REFUSALS_PER_SOURCE || admitted >= REFUSALS_IN_ALL) {
        suppressed++;
        return false;
      }
      bySource.set(source, count + 1);
      admitted++;
      return true;
    },
  };
}

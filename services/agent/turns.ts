/** Work under one key runs in order of arrival. Work under different keys runs side by side. */
interface Turns {
  take<Result>(key: string, work: () => Promise<Result>): Promise<Result>;
  /** Resolves once the work given so far has ended, well or not. */
  settled(): Promise<unknown>;
}

export function createTurns(): Turns {
  const last = new Map<string, Promise<unknown>>();
  return {
    take(key, work) {
      const result = (last.get(key) ?? Promise.resolve()).then(work);
      const release = (): void => void (last.get(key) === over && last.delete(key));
      const over: Promise<unknown> = result.then(release, release);
      last.set(key, over);
      return result;
    },
    settled: () => Promise.all(last.values()),
  };
}

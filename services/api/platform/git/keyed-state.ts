/** Gives overlapping calls with the same key one shared state, which is dropped when the last of them ends. */
export function createKeyedState<State>(create: () => State) {
  const entries = new Map<string, { users: number; readonly state: State }>();
  return async <Result>(key: string, work: (state: State) => Promise<Result>): Promise<Result> => {
    const entry = entries.get(key) ?? { users: 0, state: create() };
    entries.set(key, entry);
    entry.users++;
    try {
      return await work(entry.state);
    } finally {
      if (--entry.users === 0) entries.delete(key);
    }
  };
}

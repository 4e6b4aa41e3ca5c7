/** Does `work` for each item, at most `limit` at a time, and starts no more once `signal` aborts. */
export async function inParallel<Item>(
  items: Iterable<Item>,
  { limit, signal }: { limit: number; signal?: AbortSignal },
  work: (item: Item) => Promise<void>,
): Promise<void> {
  const remaining = [...items].values();
  async function worker(): Promise<void> {
    for (const item of remaining) {
      if (signal?.aborted) return;
      await work(item);
    }
  }
  await Promise.all(Array.from({ length: limit }, worker));
}

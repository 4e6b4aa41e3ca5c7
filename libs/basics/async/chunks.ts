/** Splits `items` into runs whose sizes add up to at most `limit`. An item over the limit gets a run of its own. */
export function* chunksOf<Item>(
  items: Iterable<Item>,
  limit: number,
  sizeOf: (item: Item) => number = () => 1,
): Generator<Item[]> {
  let chunk: Item[] = [];
  let total = 0;
  for (const item of items) {
    const size = sizeOf(item);
    if (chunk.length > 0 && total + size > limit) {
      yield chunk;
      chunk = [];
      total = 0;
    }
    chunk.push(item);
    total += size;
  }
  if (chunk.length > 0) yield chunk;
}

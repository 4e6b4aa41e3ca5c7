/** A stream's first message, or undefined if it ends without one, and the messages that follow. */
export async function splitFirst<Item>(items: AsyncIterable<Item>): Promise<[Item | undefined, AsyncIterable<Item>]> {
  const rest = items[Symbol.asyncIterator]();
  return [(await rest.next()).value, { [Symbol.asyncIterator]: () => rest }];
}

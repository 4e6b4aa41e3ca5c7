/** Reads a stream by counts of bytes. An answer is short only where the stream ends. */
export interface ByteReader {
  peek(count: number): Promise<Buffer>;
  take(count: number): Promise<Buffer>;
  close(): Promise<void>;
}

export function createByteReader(chunks: AsyncIterable<Uint8Array>): ByteReader {
  const source = chunks[Symbol.asyncIterator]();
  let held: Buffer = Buffer.of();

  async function peek(count: number): Promise<Buffer> {
    const parts: Uint8Array[] = [held];
    for (let length = held.length; length < count; ) {
      const { done, value } = await source.next();
      if (done) break;
      parts.push(value);
      length += value.length;
    }
    if (parts.length > 1) held = Buffer.concat(parts);
    return held.subarray(0, count);
  }

  return {
    peek,
    async take(count) {
      const bytes = await peek(count);
      held = held.subarray(bytes.length);
      return bytes;
    },
    close: async () => void (await source.return?.()),
  };
}

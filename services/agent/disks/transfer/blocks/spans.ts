/** A run of bytes in an image or on a device. */
export interface ByteSpan {
  readonly offset: number;
  readonly length: number;
}

export const endOf = ({ offset, length }: ByteSpan): number => offset + length;
export const bytesIn = (spans: readonly ByteSpan[]): number => spans.reduce((sum, { length }) => sum + length, 0);

/** In order, with those that touch or overlap joined. */
export function merged(spans: readonly ByteSpan[]): ByteSpan[] {
  const result: ByteSpan[] = [];
  for (const span of spans.toSorted((a, b) => a.offset - b.offset)) {
    const last = result.at(-1);
    if (!last || endOf(last) < span.offset) result.push(span);
    else result[result.length - 1] = { offset: last.offset, length: Math.max(endOf(last), endOf(span)) - last.offset };
  }
  return result;
}

/** What lies at or after `offset`. */
export function spansFrom(offset: number, spans: readonly ByteSpan[]): ByteSpan[] {
  const rest = spans.filter((span) => endOf(span) > offset);
  return rest.map((span) => (span.offset >= offset ? span : { offset, length: endOf(span) - offset }));
}

export function* piecesOf(spans: Iterable<ByteSpan>, maxBytes: number): Iterable<ByteSpan> {
  for (const span of spans) {
    for (let offset = span.offset; offset < endOf(span); offset += maxBytes) {
      yield { offset, length: Math.min(maxBytes, endOf(span) - offset) };
    }
  }
}

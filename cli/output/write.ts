import type { Writable } from 'node:stream';

const NEWLINE = 10;
const LINE_MAX_BYTES = 64 * 1024;

/** Resolves once the data is written, so that a slow reader slows the source. The stream emits any error itself. */
export function write(target: Writable, data: Uint8Array | string): Promise<void> {
  return new Promise((resolve) => target.write(data, () => resolve()));
}

/**
 * Yields whole lines, each after `prefix`, so that several sources can share one output. The bytes are never decoded. A
 * line longer than 64 KiB is split.
 */
export async function* asLines(
  pieces: AsyncIterable<Uint8Array> | Iterable<Uint8Array>,
  prefix: string,
): AsyncIterable<Buffer> {
  const start = Buffer.from(prefix);
  const unended = (line: Buffer): Buffer[] => [start, line, Buffer.of(NEWLINE)];
  let rest = Buffer.alloc(0);
  for await (const piece of pieces) {
    rest = Buffer.concat([rest, piece]);
    const parts: Buffer[] = [];
    for (let end = rest.indexOf(NEWLINE); end >= 0; end = rest.indexOf(NEWLINE)) {
      parts.push(start, rest.subarray(0, end + 1));
      rest = rest.subarray(end + 1);
    }
    for (; rest.length > LINE_MAX_BYTES; rest = rest.subarray(LINE_MAX_BYTES)) {
      parts.push(...unended(rest.subarray(0, LINE_MAX_BYTES)));
    }
    if (parts.length > 0) yield Buffer.concat(parts);
  }
  if (rest.length > 0) yield Buffer.concat(unended(rest));
}

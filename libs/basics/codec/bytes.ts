import { isUtf8 } from 'node:buffer';

const FIRST_CAPACITY = 64 * 1024;
const KEPT_CAPACITY_MAX = 4 * 1024 * 1024;
/** For strings up to this length, a loop in JavaScript is faster than a call into Node. */
const SHORT_TEXT = 48;

/** The fast path has met a value or bytes that it does not handle, so protobuf-es must take the whole message. */
export class FastPathMiss extends Error {
  override readonly name = 'FastPathMiss';
}

export function miss(): never {
  throw new FastPathMiss();
}

/** Writes protobuf's primitives into one buffer that is used again for each message. */
export class Writer {
  private buffer = Buffer.allocUnsafeSlow(FIRST_CAPACITY);
  private end = 0;

  reset(): void {
    if (this.buffer.length > KEPT_CAPACITY_MAX) this.buffer = Buffer.allocUnsafeSlow(FIRST_CAPACITY);
    this.end = 0;
  }

  /** A copy of what has been written. */
  take(): Uint8Array {
    const copy = Buffer.allocUnsafe(this.end);
    this.buffer.copy(copy, 0, 0, this.end);
    return new Uint8Array(copy.buffer, copy.byteOffset, copy.length);
  }

  /** Any safe integer that is not negative. */
  varint(value: number): void {
    this.reserve(8);
    let rest = value;
    for (; rest > 127; rest = Math.floor(rest / 128)) this.buffer[this.end++] = (rest % 128) | 128;
    this.buffer[this.end++] = rest;
  }

  bytes(value: Uint8Array): void {
    this.varint(value.length);
    this.reserve(value.length);
    this.buffer.set(value, this.end);
    this.end += value.length;
  }

  text(value: string): void {
    if (value.length <= SHORT_TEXT && this.ascii(value)) return;
    const length = Buffer.byteLength(value);
    this.varint(length);
    this.reserve(length);
    this.end += this.buffer.write(value, this.end);
  }

  /** Starts a field whose length is not known yet. Most are short, so one byte is kept for the length. */
  open(): number {
    this.reserve(1);
    return ++this.end;
  }

  close(start: number): void {
    const length = this.end - start;
    const extra = length < 128 ? 0 : Math.floor((31 - Math.clz32(length)) / 7);
    this.reserve(extra + 8);
    if (extra > 0) this.buffer.copyWithin(start + extra, start, this.end);
    this.end = start - 1;
    this.varint(length);
    this.end += length;
  }

  private ascii(value: string): boolean {
    this.reserve(value.length + 1);
    const { buffer, end } = this;
    for (let index = 0; index < value.length; index++) {
      const code = value.charCodeAt(index);
      if (code > 127) return false;
      buffer[end + 1 + index] = code;
    }
    buffer[end] = value.length;
    this.end += value.length + 1;
    return true;
  }

  private reserve(count: number): void {
    if (this.end + count <= this.buffer.length) return;
    const larger = Buffer.allocUnsafeSlow(2 * (this.end + count));
    this.buffer.copy(larger, 0, 0, this.end);
    this.buffer = larger;
  }
}

/** Reads protobuf's primitives, and misses at anything that is cut short, too large or not UTF-8. */
export class Reader {
  position = 0;
  private readonly buffer: Buffer;

  constructor(bytes: Uint8Array) {
    this.buffer = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  }

  varint(): number {
    const first = this.buffer[this.position];
    if (first === undefined || first > 127) return this.longVarint();
    this.position++;
    return first;
  }

  private longVarint(): number {
    let value = 0;
    for (let scale = 1; scale < 2 ** 49; scale *= 128) {
      const byte = this.buffer[this.position++];
      if (byte === undefined) break;
      value += (byte & 127) * scale;
      if (byte < 128) return value;
    }
    return miss();
  }

  /** Reads a field's length, and returns where the field ends. */
  open(): number {
    const end = this.varint() + this.position;
    return end > this.buffer.length ? miss() : end;
  }

  /** A view, not a copy. */
  bytes(): Uint8Array {
    const end = this.open();
    const view = new Uint8Array(this.buffer.buffer, this.buffer.byteOffset + this.position, end - this.position);
    this.position = end;
    return view;
  }

  /** Returns `likely` itself if the bytes spell it, which saves decoding the text and keeping a second copy. */
  text(likely = ''): string {
    const end = this.open();
    const start = this.position;
    this.position = end;
    if (likely.length === end - start && this.spells(likely, start)) return likely;
    const text = this.buffer.toString('utf8', start, end);
    // Node turns invalid UTF-8 into U+FFFD, so only text with that character needs the strict check.
    return text.includes('\ufffd') && !isUtf8(this.buffer.subarray(start, end)) ? miss() : text;
  }

  private spells(text: string, start: number): boolean {
    if (text.length > SHORT_TEXT) return false;
    // Names that differ mostly do so at the end.
    for (let index = text.length - 1; index >= 0; index--) {
      const code = text.charCodeAt(index);
      if (code > 127 || code !== this.buffer[start + index]) return false;
    }
    return true;
  }
}

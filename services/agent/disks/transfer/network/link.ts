import type { Duplex } from 'node:stream';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import type { MessageInitShape } from '@bufbuild/protobuf';
import { type Frame, FrameSchema } from '../../../../../gen/berth/internal/v1/transfer_pb.ts';
import { fromBinary, toBinary } from '../../../../../libs/basics/codec/codec.ts';
import { BerthError, messageOf } from '../../../../../libs/basics/errors/berth-error.ts';
import { codeOfFailure, failureOf } from '../../../../../libs/basics/errors/failure.ts';

/** Neither a frame nor the bytes that follow it may be larger. */
export const PIECE_MAX_BYTES = 1024 * 1024;
const HEADER_BYTES = 8;
const NO_BYTES: Buffer = Buffer.alloc(0);
/** A header that no frame follows. */
const PING: Buffer = Buffer.alloc(HEADER_BYTES);
const PING_PERIOD_MS = 1_000;
const MISSED_PINGS_MAX = 5;

type Event = Frame['event'];
type Kind = Exclude<Event['case'], 'failure' | undefined>;
export type ReceivedFrame<Wanted extends Kind> = Extract<Event, { case: Wanted }> & {
  /** Overwritten by the next frame. */
  readonly bytes: Buffer;
};

/** The fault lies with the other end or with the connection, so it casts no doubt on this node's disk. */
export class PeerError extends BerthError {}

const lost = (cause?: unknown): PeerError =>
  new PeerError('Unavailable', `the connection between the nodes was lost${cause ? `: ${messageOf(cause)}` : ''}`);

/** Frames over a byte stream. It reads no further than the frame that is asked for, so TLS can take the stream over. */
export class PeerLink {
  readonly stream: Duplex;
  #buffer = NO_BYTES;
  #bytesRead = 0;
  #wake: () => void = () => {};
  readonly #onEvent = (): void => this.#wake();

  constructor(stream: Duplex) {
    this.stream = stream;
    for (const event of ['readable', 'end', 'close', 'error']) stream.on(event, this.#onEvent);
  }

  /** Resolves once `bytes` may be overwritten. */
  send(event: MessageInitShape<typeof FrameSchema>['event'], bytes: Uint8Array = NO_BYTES): Promise<void> {
    const frame = toBinary(FrameSchema, { event });
    const head = Buffer.allocUnsafe(HEADER_BYTES + frame.length);
    head.writeUInt32BE(frame.length);
    head.writeUInt32BE(bytes.length, 4);
    head.set(frame, HEADER_BYTES);
    return new Promise((resolve, reject) => {
      const onClose = (): void => reject(lost(this.stream.errored));
      const onWritten = (error: unknown): void => {
        this.stream.off('close', onClose);
        if (error) reject(lost(error));
        else resolve();
      };
      this.stream.once('close', onClose);
      if (bytes.length > 0) this.stream.write(head);
      this.stream.write(bytes.length > 0 ? bytes : head, onWritten);
    });
  }

  /** The next frame, which must be of one of these kinds. A failure that the other end sends is thrown. */
  async receive<Wanted extends Kind>(...kinds: Wanted[]): Promise<ReceivedFrame<Wanted>> {
    let header = await this.#read(HEADER_BYTES);
    while (header.equals(PING)) header = await this.#read(HEADER_BYTES);
    const [frameBytes, dataBytes] = [header.readUInt32BE(), header.readUInt32BE(4)];
    if (Math.max(frameBytes, dataBytes) > PIECE_MAX_BYTES) throw lost('it sent too large a frame');
    const { event } = fromBinary(FrameSchema, Buffer.from(await this.#read(frameBytes)));
    if (event.case === 'failure') throw new PeerError(codeOfFailure(event.value), event.value.message);
    if (!kinds.includes(event.case as Wanted)) throw lost(`it sent ${event.case} in place of ${kinds.join(' or ')}`);
    return { ...event, bytes: await this.#read(dataBytes) } as ReceivedFrame<Wanted>;
  }

  /**
   * Pings the other end, which must do the same, and destroys the stream once that falls silent. TCP would take many
   * minutes to notice. Silence is counted in ticks, so time in which this process was frozen is left out.
   */
  keepAlive(onHeard: () => void): void {
    const { stream } = this;
    let [seenBytes, missed] = [0, 0];
    const timer = setInterval(() => {
      const arrivedBytes = this.#bytesRead + stream.readableLength;
      if (arrivedBytes > seenBytes) onHeard();
      // With a full buffer, it is this end that holds things up.
      missed = arrivedBytes > seenBytes || stream.readableLength >= stream.readableHighWaterMark ? 0 : missed + 1;
      seenBytes = arrivedBytes;
      if (stream.destroyed) clearInterval(timer);
      else if (missed >= MISSED_PINGS_MAX) stream.destroy(new Error('the other node fell silent'));
      else if (stream.writable && stream.writableLength === 0) stream.write(PING);
    }, PING_PERIOD_MS).unref();
  }

  /** Sends the error to the other end, if the connection still works, and closes it. */
  async fail(error: unknown): Promise<void> {
    await this.send({ case: 'failure', value: failureOf(error) }).catch(() => {});
    this.close();
  }

  /** Data that has been sent is still delivered. */
  close(): void {
    this.release().resume().end();
  }

  /** Gives up the stream, for another reader. */
  release(): Duplex {
    return this.stream.off('readable', this.#onEvent);
  }

  async #read(length: number): Promise<Buffer> {
    if (this.#buffer.length < length) this.#buffer = Buffer.allocUnsafe(Math.min(2 * length, PIECE_MAX_BYTES));
    const { stream } = this;
    for (let filled = 0; filled < length; ) {
      const piece: Buffer | null = stream.read(Math.min(length - filled, stream.readableLength) || 1);
      this.#bytesRead += piece?.length ?? 0;
      if (piece) filled += piece.copy(this.#buffer, filled);
      else if (stream.destroyed || stream.readableEnded) throw lost(stream.errored);
      else
        await new Promise<void>((resolve) => {
          this.#wake = resolve;
        });
    }
    countGarbage(length);
    return this.#buffer.subarray(0, length);
  }
}

const COLLECT_EVERY_BYTES = 4 * 1024 * 1024;

let collect: ((options: { type: 'minor' }) => void) | undefined;
let uncollectedBytes = 0;

/**
 * Streams give each piece a new buffer outside the heap, and V8 lets tens of mebibytes of those pile up before it
 * collects them. A minor collection takes well under a millisecond, and lets the same memory be reused.
 */
export function countGarbage(bytes: number): void {
  uncollectedBytes += bytes;
  if (uncollectedBytes < COLLECT_EVERY_BYTES) return;
  uncollectedBytes = 0;
  if (collect === undefined) {
    setFlagsFromString('--expose-gc');
    collect = runInNewContext('gc');
  }
  collect?.({ type: 'minor' });
}

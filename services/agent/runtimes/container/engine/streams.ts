import type { Socket } from 'node:net';
import { PassThrough, type Readable, type Writable } from 'node:stream';
import { createScope } from '../../../../../libs/basics/async/wait.ts';
import { BerthError } from '../../../../../libs/basics/errors/berth-error.ts';
import type { RunLogOptions } from '../../runtime.ts';
import { dial, type Engine, inspect } from './engine.ts';

const FRAME_HEADER_BYTES = 8;
const STDERR = 2;

export interface OutputChunk {
  readonly isError: boolean;
  readonly data: Buffer;
}

/**
 * Reads the engine's output stream. Without a terminal it is framed: a byte for the stream, three of padding, and a
 * length. dockerode's reader is not used because it reads on however far the writer is behind.
 */
export async function* readOutput(source: AsyncIterable<Buffer>, framed: boolean): AsyncIterable<OutputChunk> {
  let held: Buffer = Buffer.alloc(0);
  let remaining = framed ? 0 : Number.POSITIVE_INFINITY;
  let isError = false;
  for await (const chunk of source) {
    held = held.length > 0 ? Buffer.concat([held, chunk]) : chunk;
    while (held.length >= (remaining > 0 ? 1 : FRAME_HEADER_BYTES)) {
      if (remaining === 0) {
        isError = held[0] === STDERR;
        remaining = held.readUInt32BE(4);
        held = held.subarray(FRAME_HEADER_BYTES);
      } else {
        const data = held.subarray(0, Math.min(remaining, held.length));
        held = held.subarray(data.length);
        remaining -= data.length;
        yield { isError, data };
      }
    }
  }
}

function write(stream: PassThrough, data: Buffer, signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (stream.destroyed || signal.aborted || stream.write(data)) return resolve();
    const resume = (): void => {
      stream.off('drain', resume).off('close', resume);
      signal.removeEventListener('abort', resume);
      resolve();
    };
    stream.on('drain', resume).on('close', resume);
    signal.addEventListener('abort', resume);
  });
}

/** Splits output in two, no faster than each is read. Both end, and `ended` resolves, however the source does. */
export function splitOutput(
  output: AsyncIterable<OutputChunk>,
  signal: AbortSignal,
): { stdout: Readable; stderr: Readable; ended: Promise<void> } {
  const [stdout, stderr] = [new PassThrough(), new PassThrough()];
  async function copy(): Promise<void> {
    try {
      for await (const { isError, data } of output) await write(isError ? stderr : stdout, data, signal);
    } catch {
      // Engines reset the connection when a command ends with input unread. Its exit code says how it went.
    }
    stdout.end();
    stderr.end();
  }
  return { stdout, stderr, ended: copy() };
}

/** Takes over the connection of a call, which then carries the session until `signal` aborts. */
export async function hijack(
  engine: Engine,
  call: { path: string; options: object; file?: Buffer },
  signal: AbortSignal,
): Promise<Socket> {
  // Aborting the call would leave it unknown whether the engine has started a command.
  const socket = await dial<Socket>(engine, { ...call, method: 'POST', hijack: true, isStream: true });
  const hangUp = (): unknown => socket.destroy();
  socket.on('error', hangUp).once('close', () => signal.removeEventListener('abort', hangUp));
  if (signal.aborted) hangUp();
  signal.addEventListener('abort', hangUp);
  return socket;
}

/** Input that arrives after the session is over is dropped, as a pipe to a finished process would drop it. */
export function inputTo(socket: Socket, { end = true } = {}): Writable {
  const stdin = new PassThrough();
  stdin.pipe(socket, { end }).once('close', () => stdin.resume());
  return stdin;
}

/** A connection to the streams of a container's main process, which need not have started. */
export function attachSocket(engine: Engine, id: string, stdin: boolean, signal: AbortSignal): Promise<Socket> {
  const query = { stream: true, stdout: true, stderr: true, stdin };
  // Without an empty body, dockerode would send the query as one, and the container would read it as input.
  return hijack(engine, { path: `/containers/${id}/attach?`, options: query, file: Buffer.alloc(0) }, signal);
}

export async function* readLogs(engine: Engine, name: string, options: RunLogOptions): AsyncIterable<Uint8Array> {
  const found = await inspect(engine, name);
  if (found === undefined) throw new BerthError('NotFound', 'the container has been removed, and its logs with it');
  const { follow = false, tailLines = 'all' } = options;
  const scope = createScope(options.signal);
  try {
    const source = await dial<Readable>(engine, {
      path: `/containers/${found.Id}/logs?`,
      method: 'GET',
      options: { stdout: true, stderr: true, follow, tail: tailLines },
      isStream: true,
      abortSignal: scope.signal,
    });
    for await (const { data } of readOutput(source, !found.Config.Tty)) yield data;
  } catch (error) {
    if (!options.signal.aborted) throw error;
  } finally {
    scope.abort();
  }
}

// A browser opens six connections to a server, for all of its tabs together. A tab's streams therefore share one
// connection, which is opened again whenever a stream is added or removed. A hidden tab holds none.
import type { JsonValue } from '@bufbuild/protobuf';
import { backoffMs } from '../../libs/basics/async/wait.ts';
import type { BerthError } from '../../libs/basics/errors/berth-error.ts';
import type { JsonError } from '../../libs/basics/errors/json-error.ts';
import { isTransient, post, readError, unreachable } from './calls.ts';
import { session } from './session.ts';
import { markStale } from './staleness.ts';

const RETRY = { firstMs: 250, maxMs: 5_000 };
/** Three of the server's heartbeats. */
const SILENCE_MAX_MS = 15_000;

interface Stream {
  readonly method: string;
  /** Asked for at each start, since a watch goes on from where it was. */
  request(): JsonValue;
  /** Whether it is started again after a failure of its own. After a broken connection, every stream is. */
  readonly isRetried: boolean;
  /** The last request has been accepted. */
  onStart(): void;
  /** Called when it fails. True if it has given up resuming, and wants to start from the beginning instead. */
  abandonsResume(error: BerthError): boolean;
  onResult(result: JsonValue): void;
  onError(error: BerthError): void;
  onEnd(): void;
}

interface Line {
  readonly call?: number;
  readonly result?: JsonValue;
  readonly error?: JsonError;
}

const streams = new Set<Stream>();
let connection: AbortController | undefined;
let due: ReturnType<typeof setTimeout> | undefined;
let failures = 0;

function connectIn(delayMs: number): void {
  clearTimeout(due);
  due = setTimeout(connect, delayMs);
}

function drop(stream: Stream): boolean {
  markStale(stream, false);
  return streams.delete(stream);
}

async function* linesOf({ body }: Response, onData: () => void): AsyncIterable<Line> {
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let partial = '';
  for (let chunk = await reader?.read(); chunk?.value !== undefined; chunk = await reader?.read()) {
    onData();
    const lines = chunk.value.split('\n');
    lines[0] = partial + lines[0];
    partial = lines.pop() ?? '';
    for (const line of lines) yield JSON.parse(line);
  }
}

function deliver(stream: Stream, { result, error: json }: Line, token: string): void {
  const error = json && readError(json, token);
  if (error && stream.abandonsResume(error)) {
    connectIn(0);
    return;
  }
  if (result !== undefined) {
    markStale(stream, false);
    stream.onResult(result);
  } else if (stream.isRetried && isTransient(error)) {
    markStale(stream, true);
    connectIn(backoffMs(++failures, RETRY));
  } else drop(stream);
  if (error) stream.onError(error);
  else if (result === undefined) stream.onEnd();
}

async function connect(): Promise<void> {
  connection?.abort();
  if (streams.size === 0) markStale(streams, false);
  if (document.hidden || streams.size === 0) return;
  const own = new AbortController();
  connection = own;
  const bundled = [...streams];
  const { token } = session.get();
  const silence = new AbortController();
  let watchdog: ReturnType<typeof setTimeout> | undefined;
  function onData(): void {
    clearTimeout(watchdog);
    watchdog = setTimeout(() => silence.abort(), SILENCE_MAX_MS);
  }

  let failure: unknown;
  try {
    onData();
    const calls = bundled.map(({ method, request }) => ({ method, request: request() }));
    const response = await post('calls', calls, token, AbortSignal.any([own.signal, silence.signal]));
    markStale(streams, false);
    for (const stream of bundled) stream.onStart();
    let heartbeats = 0;
    for await (const line of linesOf(response, onData)) {
      if (own.signal.aborted) break;
      const stream = bundled[line.call ?? -1];
      if (stream && streams.has(stream)) deliver(stream, line, token);
      if (line.call === undefined && ++heartbeats > 1) failures = 0;
    }
  } catch (error) {
    failure = error;
  }
  clearTimeout(watchdog);
  const cutOff = own.signal.aborted ? [] : bundled.filter((stream) => streams.has(stream));
  own.abort();
  if (cutOff.length === 0) return;
  markStale(streams, true);
  for (const stream of cutOff) stream.onError(unreachable(failure));
  connectIn(backoffMs(++failures, RETRY));
}

/** Returns the function that stops it. */
export function follow(stream: Stream): () => void {
  streams.add(stream);
  connectIn(0);
  return () => void (drop(stream) && connectIn(0));
}

document.addEventListener('visibilitychange', () => connectIn(0));

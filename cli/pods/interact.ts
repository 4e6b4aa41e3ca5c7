import type { AttachResponse, ExecResponse } from '../../gen/berth/v1/pod_service_pb.ts';
import { createPipe } from '../../libs/basics/async/pipe.ts';
import { createScope } from '../../libs/basics/async/wait.ts';
import { BerthError } from '../../libs/basics/errors/berth-error.ts';
import { write } from '../output/write.ts';

const CTRL_P = 0x10;
const CTRL_Q = 0x11;

interface Size {
  readonly columns: number;
  readonly rows: number;
}

type Request<Start> = {
  event: { case: 'start'; value: Start } | { case: 'stdin'; value: Uint8Array } | { case: 'resize'; value: Size };
};

export interface Stdio {
  readonly stdin: boolean;
  readonly terminal: Size | undefined;
}

export interface StdioOptions {
  readonly stdin?: boolean;
  readonly tty?: boolean;
}

function windowSize(): Size {
  const { columns, rows } = process.stdout.isTTY ? process.stdout : process.stderr;
  return { columns: columns || 80, rows: rows || 24 };
}

/** Piped input gets no terminal, since a terminal would echo it, rewrite it and hide its end. */
export function stdioFor({ stdin = false, tty = false }: StdioOptions): Stdio {
  const piped = stdin && !process.stdin.isTTY;
  if (tty && piped) console.error('warning: the input is not a terminal, so -t is left out');
  return { stdin, terminal: tty && !piped ? windowSize() : undefined };
}

/** Yields the input until Ctrl-P is followed by Ctrl-Q. A Ctrl-P is held back until the next key arrives. */
export async function* untilDetachKeys(keys: AsyncIterable<Buffer>): AsyncIterable<Buffer> {
  let held: Buffer = Buffer.alloc(0);
  for await (const piece of keys) {
    const data = Buffer.concat([held, piece]);
    const detachAt = data.indexOf(Buffer.of(CTRL_P, CTRL_Q));
    const end = detachAt >= 0 ? detachAt : data.length - Number(data.at(-1) === CTRL_P);
    held = data.subarray(end);
    if (end > 0) yield data.subarray(0, end);
    if (detachAt >= 0) return;
  }
}

/** Connects this process's standard streams to a remote process. Resolves to its exit code, or to 0 on detaching. */
export async function interact<Start extends Stdio>(
  call: (
    requests: AsyncIterable<Request<Start>>,
    options: { signal: AbortSignal },
  ) => AsyncIterable<ExecResponse | AttachResponse>,
  start: Start,
  { detachable = false, onStart }: { detachable?: boolean; onStart?(): void } = {},
): Promise<number> {
  const scope = createScope();
  const requests = createPipe<Request<Start>>(scope.signal);
  const raw = start.stdin && start.terminal !== undefined;
  const resize = (): void => void requests.send({ event: { case: 'resize', value: windowSize() } });

  async function forwardInput(): Promise<void> {
    if (raw) process.stdin.setRawMode(true);
    // A terminal that has been destroyed cannot be taken out of raw mode.
    const keys = process.stdin.iterator({ destroyOnReturn: false });
    for await (const value of raw && detachable ? untilDetachKeys(keys) : keys) {
      await requests.send({ event: { case: 'stdin', value } });
    }
    if (raw && detachable) scope.abort();
    else requests.end();
  }

  void requests.send({ event: { case: 'start', value: start } });
  if (start.terminal) process.on('SIGWINCH', resize);
  try {
    for await (const { event } of call(requests, { signal: scope.signal })) {
      if (event.case === 'started') {
        onStart?.();
        if (start.stdin) forwardInput().catch(requests.end);
      } else if (event.case === 'stdout' || event.case === 'stderr') await write(process[event.case], event.value);
      else if (event.case === 'exitCode') return event.value;
    }
    throw new BerthError('Unavailable', 'the session ended with no exit code');
  } catch (error) {
    if (scope.signal.aborted) return 0;
    throw error;
  } finally {
    scope.abort();
    process.off('SIGWINCH', resize);
    if (raw) process.stdin.setRawMode(false);
    if (start.stdin) process.stdin.destroy();
  }
}

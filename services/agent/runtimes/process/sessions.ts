import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { constants as fileFlags, openSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { Socket } from 'node:net';
import { constants } from 'node:os';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import type { TerminalSize } from '../../../../gen/berth/v1/pod_service_pb.ts';
import { createLimiter } from '../../../../libs/basics/async/limiter.ts';
import { createScope, sleep } from '../../../../libs/basics/async/wait.ts';
import { BerthError, messageOf } from '../../../../libs/basics/errors/berth-error.ts';
import type { ReadProcessTable } from '../../system/process-table.ts';
import { signalIfThere, withDescendants } from '../../system/process-tree.ts';
import type { ExecSession, Exit, SessionOptions } from '../runtime.ts';
import type { RunEntry } from './entry.ts';
import { findTail, readLogsFrom } from './logs.ts';
import { onTerminal, resizeTerminal } from './terminal.ts';
import { asProgram } from './variables.ts';

const RESIZE_RETRY_MS = 50;

export interface RunFiles {
  readonly folder: string;
  readonly entry: RunEntry;
}

/** Applies sizes in order, waiting for the terminal to exist. */
function createResizer(nameFile: string, signal: AbortSignal): (size: TerminalSize) => void {
  const oneAtATime = createLimiter(1);
  let latest: TerminalSize | undefined;
  return (size) => {
    latest = size;
    void oneAtATime(async () => {
      while (latest === size && !signal.aborted && !(await resizeTerminal(nameFile, size))) {
        await sleep(RESIZE_RETRY_MS, signal);
      }
    });
  };
}

export async function execIn(
  { folder, entry }: RunFiles,
  command: readonly string[],
  { stdin, terminal, signal }: SessionOptions,
  processes: ReadProcessTable,
): Promise<ExecSession> {
  if (command.length === 0) throw new BerthError('InvalidArgument', 'no command was given');
  const nameFile = join(folder, `terminal.${randomUUID()}`);
  const inside = [...entry.steps, ...asProgram(command)];
  const [program = '', ...args] = terminal ? onTerminal(inside, terminal, nameFile) : inside;
  const child = spawn(program, args, { cwd: folder, env: entry.variables, detached: true });
  const running = createScope();
  // A command may exit without reading its input.
  child.stdin?.on('error', () => {});
  await once(child, 'spawn').catch((cause) => {
    throw new BerthError('FailedPrecondition', `cannot run ${program} on the node: ${messageOf(cause)}`, { cause });
  });
  if (!stdin && !terminal) child.stdin.end();

  async function kill(): Promise<void> {
    const table = await processes().catch(() => []);
    // Until it is reaped its id cannot be reused, and afterwards only its own children can still hold the pipes.
    if (!running.signal.aborted) {
      for (const { pid } of withDescendants(table, ({ group }) => group === child.pid)) signalIfThere(pid, 'SIGKILL');
      child.kill('SIGKILL');
    }
    child.stdout.destroy();
    child.stderr.destroy();
  }

  if (signal.aborted) void kill();
  else signal.addEventListener('abort', kill);
  child.on('close', () => signal.removeEventListener('abort', kill));
  const exitCode = new Promise<number>((resolve) => {
    child.on('exit', (code, killedBy) => {
      running.abort();
      if (terminal) rm(nameFile, { force: true }).catch(() => {});
      resolve(code ?? 128 + constants.signals[killedBy ?? 'SIGKILL']);
    });
  });
  return {
    stdin: stdin ? child.stdin : undefined,
    stdout: child.stdout,
    stderr: child.stderr,
    resize: terminal ? createResizer(nameFile, running.signal) : () => {},
    exitCode,
  };
}

/** Output is the log from now on. Closing the input detaches from it, and the process sees no end of input. */
export async function attachTo(
  { folder, entry }: RunFiles,
  { stdin, terminal, signal }: SessionOptions,
  exited: Promise<Exit>,
): Promise<ExecSession> {
  const attached = createScope(signal);
  const output = readLogsFrom(folder, await findTail(folder, 0), { follow: true, signal });
  const fd = stdin && entry.stdin ? openSync(join(folder, 'input'), fileFlags.O_WRONLY | fileFlags.O_NONBLOCK) : -1;
  const input = fd < 0 ? undefined : new Socket({ fd, readable: false, signal: attached.signal }).on('error', () => {});
  const resize = entry.tty ? createResizer(join(folder, 'terminal'), attached.signal) : () => {};
  if (terminal) resize(terminal);
  return {
    stdin: input,
    stdout: Readable.from(output, { objectMode: false }),
    stderr: Readable.from([]),
    resize,
    exitCode: exited.then(({ code }) => code).finally(() => attached.abort()),
  };
}

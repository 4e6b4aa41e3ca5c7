import type { Socket } from 'node:net';
import { PassThrough, type Writable } from 'node:stream';
import type Docker from 'dockerode';
import { backoffMs, sleep } from '../../../libs/async/wait.ts';
import { BerthError } from '../../../libs/errors/berth-error.ts';
import { type Exit, KILLED, type Session, type SessionOptions, type TerminalSize } from '../runtime.ts';
import { dial, type Engine, reasonOf } from './engine.ts';
import { belongsTo } from './local-process.ts';
import { readOutput, splitOutput } from './streams.ts';

const EXIT_POLL = { firstMs: 5, maxMs: 500 };

/** Takes over the connection of a call, which then carries the session until `signal` aborts. */
async function hijack(
  engine: Engine,
  call: { path: string; options: object; file?: Buffer },
  signal: AbortSignal,
): Promise<Socket> {
  const socket = await dial<Socket>(engine, {
    ...call,
    method: 'POST',
    hijack: true,
    isStream: true,
    abortSignal: signal,
  });
  const hangUp = (): unknown => socket.destroy();
  socket.on('error', hangUp).once('close', () => signal.removeEventListener('abort', hangUp));
  if (signal.aborted) hangUp();
  signal.addEventListener('abort', hangUp);
  return socket;
}

/** Input that arrives after the session is over is dropped, as a pipe to a finished process would drop it. */
function inputTo(socket: Socket): Writable {
  const stdin = new PassThrough();
  stdin.pipe(socket).once('close', () => stdin.resume());
  return stdin;
}

/** One call at a time, so that the last size wins. A failure means the session has ended, which its exit code reports. */
function resizer(target: Docker.Exec | Docker.Container): (size: TerminalSize) => void {
  let last: Promise<unknown> = Promise.resolve();
  return ({ columns, rows }) => {
    last = last.then(() => target.resize({ w: columns, h: rows })).catch(() => {});
  };
}

/** The Docker API cannot end an executed command, so it is signalled directly where this machine can see it. */
async function kill(container: Docker.ContainerInspectInfo, pid: number): Promise<void> {
  const owners = [container.Id, container.HostConfig.NetworkMode?.replace('container:', '') ?? ''];
  for (const owner of owners.filter((id) => id.length === container.Id.length)) {
    if (pid > 1 && (await belongsTo(pid, owner))) return void process.kill(-pid, 'SIGKILL');
  }
}

/** An engine may close the stream a moment before it records the exit. */
async function exitCodeOf(
  exec: Docker.Exec,
  container: Docker.ContainerInspectInfo,
  signal: AbortSignal,
): Promise<number> {
  try {
    for (let polls = 1; ; polls++) {
      const { Running, ExitCode, Pid } = await exec.inspect();
      if (!Running && ExitCode !== null) return ExitCode;
      if (signal.aborted) return await kill(container, Pid).then(() => KILLED);
      await sleep(backoffMs(polls, EXIT_POLL), signal);
    }
  } catch {
    // The container is gone, and the command with it.
    return KILLED;
  }
}

export async function execIn(
  engine: Engine,
  container: Docker.ContainerInspectInfo,
  command: readonly string[],
  { stdin = false, terminal, signal }: SessionOptions,
): Promise<Session> {
  const Tty = terminal !== undefined;
  const size = terminal && { ConsoleSize: [terminal.rows, terminal.columns] };
  try {
    const streams = { AttachStdin: stdin, AttachStdout: true, AttachStderr: true };
    const exec = await engine.docker.getContainer(container.Id).exec({ Cmd: [...command], Tty, ...streams });
    // Docker reads the size from the body, and Podman from h and w in it.
    const start = { Tty, ...size, h: terminal?.rows, w: terminal?.columns };
    const socket = await hijack(engine, { path: `/exec/${exec.id}/start`, options: start }, signal);
    const { stdout, stderr, ended } = splitOutput(readOutput(socket, !Tty), signal);
    const resize = resizer(exec);
    if (terminal) resize(terminal);
    const exitCode = ended.then(() => exitCodeOf(exec, container, signal));
    return { stdin: stdin ? inputTo(socket) : undefined, stdout, stderr, resize, exitCode };
  } catch (cause) {
    throw new BerthError('FailedPrecondition', `cannot run ${command[0]}: ${reasonOf(cause)}`, { cause });
  }
}

export async function attachTo(
  engine: Engine,
  { Id, Config }: Docker.ContainerInspectInfo,
  exited: Promise<Exit>,
  options: SessionOptions,
): Promise<Session> {
  const stdin = Boolean(options.stdin && Config.OpenStdin);
  const query = { stream: true, stdout: true, stderr: true, stdin };
  // Without an empty body, dockerode would send the query as one, and the container would read it as input.
  const call = { path: `/containers/${Id}/attach?`, options: query, file: Buffer.alloc(0) };
  const socket = await hijack(engine, call, options.signal).catch((cause) => {
    throw new BerthError('FailedPrecondition', `cannot attach: ${reasonOf(cause)}`, { cause });
  });
  const { stdout, stderr } = splitOutput(readOutput(socket, !Config.Tty), options.signal);
  const resize = resizer(engine.docker.getContainer(Id));
  if (options.terminal && Config.Tty) resize(options.terminal);
  return {
    stdin: stdin ? inputTo(socket) : undefined,
    stdout,
    stderr,
    resize,
    exitCode: exited.then(({ code }) => code),
  };
}

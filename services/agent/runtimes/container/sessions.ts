import type Docker from 'dockerode';
import { createLimiter } from '../../../../libs/basics/async/limiter.ts';
import { backoffMs, sleep } from '../../../../libs/basics/async/wait.ts';
import { BerthError, errnoOf } from '../../../../libs/basics/errors/berth-error.ts';
import { type ExecSession, type Exit, KILLED, type SessionOptions } from '../runtime.ts';
import { type Engine, reasonOf } from './engine/engine.ts';
import { attachSocket, hijack, inputTo, readOutput, splitOutput } from './engine/streams.ts';
import { runHelper } from './helper.ts';
import { isProcessOf } from './local-process.ts';

const EXIT_POLL = { firstMs: 5, maxMs: 500 };

/** One call at a time, so that the last size wins. A failure means the session has ended, which its exit code reports. */
function resizer(target: Docker.Exec | Docker.Container): ExecSession['resize'] {
  const oneAtATime = createLimiter(1);
  return ({ columns, rows }) => {
    oneAtATime(() => target.resize({ w: columns, h: rows })).catch(() => {});
  };
}

/** False if this machine cannot see the process, or the agent may not signal it. */
async function killDirectly(container: Docker.ContainerInspectInfo, pid: number): Promise<boolean> {
  if (!(await isProcessOf(pid, container))) return false;
  try {
    return process.kill(-pid, 'SIGKILL');
  } catch (error) {
    return errnoOf(error) === 'ESRCH';
  }
}

/** The Docker API cannot end an executed command, so its process group is signalled. */
async function kill(engine: Engine, container: Docker.ContainerInspectInfo, pid: number): Promise<void> {
  if (await killDirectly(container, pid)) return;
  const options = { folders: [], seesProcesses: true, signal: engine.closing };
  await (await runHelper(engine, ['sh', '-c', `kill -KILL -${pid}`], options)).exitCode;
}

/** An engine may close the stream a moment before it records the exit. */
async function exitCodeOf(
  engine: Engine,
  exec: Docker.Exec,
  container: Docker.ContainerInspectInfo,
  signal: AbortSignal,
): Promise<number> {
  try {
    for (let polls = 1; !engine.closing.aborted; polls++) {
      const { Running, ExitCode, Pid } = await exec.inspect();
      if (!Running && ExitCode !== null) return ExitCode;
      // A command that is abandoned while it starts has no process yet.
      if (signal.aborted && Pid > 1) return await kill(engine, container, Pid).then(() => KILLED);
      await sleep(backoffMs(polls, EXIT_POLL), engine.closing);
    }
  } catch {
    // The container is gone, and the command with it.
  }
  return KILLED;
}

export async function execIn(
  engine: Engine,
  container: Docker.ContainerInspectInfo,
  command: readonly string[],
  { stdin = false, terminal, signal }: SessionOptions,
): Promise<ExecSession> {
  const Tty = terminal !== undefined;
  const size = terminal && { ConsoleSize: [terminal.rows, terminal.columns] };
  try {
    const streams = { AttachStdin: stdin, AttachStdout: true, AttachStderr: true };
    const exec = await engine.docker.getContainer(container.Id).exec({ Cmd: [...command], Tty, ...streams });
    signal.throwIfAborted();
    // Docker reads the size from the body, and Podman from h and w in it.
    const start = { Tty, ...size, h: terminal?.rows, w: terminal?.columns };
    const socket = await hijack(engine, { path: `/exec/${exec.id}/start`, options: start }, signal);
    const { stdout, stderr, ended } = splitOutput(readOutput(socket, !Tty), signal);
    const resize = resizer(exec);
    if (terminal) resize(terminal);
    const exitCode = ended.then(() => exitCodeOf(engine, exec, container, signal));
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
): Promise<ExecSession> {
  const stdin = Boolean(options.stdin && Config.OpenStdin);
  const socket = await attachSocket(engine, Id, stdin, options.signal).catch((cause) => {
    throw new BerthError('FailedPrecondition', `cannot attach: ${reasonOf(cause)}`, { cause });
  });
  const { stdout, stderr } = splitOutput(readOutput(socket, !Config.Tty), options.signal);
  const resize = resizer(engine.docker.getContainer(Id));
  if (options.terminal && Config.Tty) resize(options.terminal);
  return {
    // Docker takes the end of input for a wish to detach, and drops the output that is still to come.
    stdin: stdin ? inputTo(socket, { end: engine.product !== 'docker' }) : undefined,
    stdout,
    stderr,
    resize,
    exitCode: exited.then(({ code }) => code),
  };
}

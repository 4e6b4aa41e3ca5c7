import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { dirname } from 'node:path';
import { PassThrough, type Readable, Transform, type Writable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { createScope } from '../../../../libs/basics/async/wait.ts';
import { errnoOf, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { trimmedLines } from '../../../../libs/basics/text/trim.ts';
import type { ExecSession } from '../../runtimes/runtime.ts';
import { borrowedRoot, type RunAsRoot } from '../../system/as-root.ts';
import { findProgram, SH, SYSTEM_PATH } from '../../system/shell.ts';

export interface FileToolOptions {
  /** The tool's working directory. The tool may be unable to see anything outside it. */
  readonly folder: string;
  readonly signal?: AbortSignal;
  /** Runs it as the agent's own user, even where it could run as root through the container engine. */
  readonly asAgent?: boolean;
}

export interface ToolExit {
  /** Null if a signal ended it. */
  readonly code: number | null;
  readonly stderr: string;
}

export interface FileTool {
  readonly stdin: Writable;
  readonly stdout: Readable;
  /** Fails only if it could not be started. */
  readonly ended: Promise<ToolExit>;
}

const STDERR_MAX_LENGTH = 64 * 1024;
const SUMMARY_LINES = 3;

/**
 * Extended attributes that stay on their node. A label belongs to the node's policy. XFS shows each ACL a second time
 * under a name of its own, and removing that removes the ACL.
 */
export const LOCAL_ATTRIBUTES = ['security.selinux', 'trusted.SGI_ACL_*'];

/** Every program that reads or writes the files in a volume is started here. */
export function startFileTool(
  [program = '', ...args]: readonly string[],
  { folder, signal, asAgent }: FileToolOptions,
): FileTool {
  // The operator's own PATH comes first, since that is where a newer rsync or GNU's tools would be.
  const env = { PATH: [process.env.PATH, SYSTEM_PATH].filter(Boolean).join(':'), LC_ALL: 'C' };
  const root = asAgent ? undefined : borrowedRoot();
  if (root) return startThroughEngine(root, [program, ...args], { folder, signal }, env.PATH);
  const child = spawn(program, args, { cwd: folder, env });
  // When file descriptors run out, the child has no streams and the next lines throw. Its error event must still have a
  // listener, or it would end the agent.
  child.on('error', () => {});
  let stderr = '';
  child.stderr.on('data', (text) => {
    if (stderr.length < STDERR_MAX_LENGTH) stderr += text;
  });
  // The tool's exit says more than the broken pipe.
  child.stdin.on('error', () => {});
  const stop = (): void => {
    child.kill();
    child.stdin.destroy();
    child.stdout.destroy();
  };
  if (signal?.aborted) stop();
  signal?.addEventListener('abort', stop);
  const ended = once(child, 'close')
    .then(
      ([code]): ToolExit => ({ code, stderr }),
      (error) => refuse(errnoOf(error) === 'ENOENT' ? `${program} is not installed` : error.message),
    )
    .finally(() => signal?.removeEventListener('abort', stop));
  // Callers await it once its streams are done with.
  ended.catch(() => {});
  return { stdin: child.stdin, stdout: child.stdout, ended };
}

/** The first few lines of a tool's errors, for a message. */
export function summarizeStderr(stderr: string): string {
  return trimmedLines(stderr.trim()).slice(0, SUMMARY_LINES).join('; ') || 'it was stopped';
}

/** Runs a command on each of the paths, which are Latin-1 and relative to the folder. */
export async function runOnPaths(
  command: readonly string[],
  paths: readonly string[],
  options: FileToolOptions,
): Promise<void> {
  if (paths.length === 0) return;
  const xargs = startFileTool(['xargs', '-0', ...command], options);
  xargs.stdout.resume();
  const names = Buffer.from(paths.map((path) => `./${path}\0`).join(''), 'latin1');
  await pipeline([names], xargs.stdin).catch(() => {});
  const { code, stderr } = await xargs.ended;
  if (code !== 0) refuse(`${command[0]} failed: ${summarizeStderr(stderr)}`);
}

export async function runFileTool(command: readonly string[], options: FileToolOptions): Promise<string> {
  const tool = startFileTool(command, options);
  tool.stdin.end();
  const output = Buffer.concat(await tool.stdout.toArray().catch(() => []));
  const { code, stderr } = await tool.ended;
  return code === 0 ? output.toString() : refuse(`${command[0]} failed: ${summarizeStderr(stderr)}`);
}

/**
 * Two seconds after a container ends, Docker drops the output that a slow reader has not taken. So this wrapper prints
 * the tool's exit code and output size, and then waits to be removed.
 */
const WRAPPER = `
cd "$0" || exit
mark=$1; shift
{ { "$@" 3>&-; echo $? >"$TMPDIR/code"; } | tee /dev/fd/3 | wc -c >"$TMPDIR/bytes"; } 3>&1
echo "$mark" $(cat "$TMPDIR/code" "$TMPDIR/bytes") >&2
exec sleep 86400`;

/** Where rsync is installed with its libraries, such as /opt/conda. */
function rsyncPrefixes(path: string): string[] {
  const rsync = findProgram('rsync', path);
  const prefix = rsync && dirname(dirname(rsync));
  return prefix && prefix !== '/' ? [prefix] : [];
}

/** Resolves once the tool has ended and all its output is in `stdout`. The code is null if the helper ends first. */
function passOutput(session: ExecSession, mark: string, stdout: Writable): Promise<ToolExit> {
  const trailer = new RegExp(`${mark} (\\d+) (\\d+)\\n`);
  let [stderr, receivedBytes] = ['', 0];
  let end: RegExpExecArray | null = null;
  return new Promise((resolve) => {
    function check(): void {
      if (end && receivedBytes >= Number(end[2])) resolve({ code: Number(end[1]), stderr: stderr.slice(0, end.index) });
    }
    session.stdout.pipe(stdout, { end: false });
    session.stdout.on('data', (bytes: Buffer) => {
      receivedBytes += bytes.length;
      check();
    });
    session.stderr.setEncoding('utf8').on('data', (text: string) => {
      stderr += text;
      end ??= trailer.exec(stderr);
      check();
    });
    void session.exitCode.then(() => resolve({ code: null, stderr: stderr.replace(trailer, '') }));
  });
}

/** An agent without root cannot read a container's private files, nor give a copy its owners. Its engine can. */
export function startThroughEngine(
  runAsRoot: RunAsRoot,
  command: readonly string[],
  { folder, signal }: FileToolOptions,
  path: string,
): FileTool {
  // The input is copied, since a writer reuses its buffer after a write, while these bytes may still be queued.
  const stdin = new Transform({ transform: (bytes, _encoding, done) => done(null, Buffer.from(bytes)) });
  const stdout = new PassThrough();
  const scope = createScope(signal);
  // The tool is stopped when its reader goes, as a process would be by a broken pipe.
  stdout.on('close', () => stdout.readableEnded || scope.abort());

  async function run(): Promise<ToolExit> {
    const mark = randomUUID();
    const wrapped = ['env', `PATH=${path}`, SH, '-c', WRAPPER, folder, mark, ...command];
    const access = { folders: [folder], readOnlyFolders: rsyncPrefixes(path) };
    const session = await runAsRoot(wrapped, { ...access, stdin: true, signal: scope.signal });
    if (session.stdin) stdin.pipe(session.stdin);
    if (stdin.destroyed) session.stdin?.end();
    else stdin.on('close', () => session.stdin?.end());
    const outcome = await passOutput(session, mark, stdout);
    if (scope.signal.aborted) stdout.destroy();
    else stdout.end();
    scope.abort();
    await session.exitCode;
    return outcome;
  }

  const ended = run()
    .catch((error) => {
      stdout.end();
      throw error;
    })
    .finally(() => {
      // Input that comes too late is dropped.
      stdin.unpipe().resume();
      scope.abort();
    });
  // Callers await it once its streams are done with.
  ended.catch(() => {});
  return { stdin, stdout, ended };
}

// An agent without root cannot read a container's private files, nor give a copy its owners. Its engine can.

import { randomUUID } from 'node:crypto';
import { dirname } from 'node:path';
import { PassThrough, Transform, type Writable } from 'node:stream';
import { createScope } from '../../../../libs/basics/async/wait.ts';
import type { ExecSession } from '../../runtimes/runtime.ts';
import type { RunAsRoot } from '../../system/as-root.ts';
import { findProgram, SH } from '../../system/shell.ts';
import type { FileTool, FileToolOptions, ToolExit } from './tool-process.ts';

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

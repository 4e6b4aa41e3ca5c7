import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { access, constants, lstat } from 'node:fs/promises';
import { dirname } from 'node:path';
import { text } from 'node:stream/consumers';
import { BerthError, errnoOf, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { trimmedLines } from '../../../../libs/basics/text/trim.ts';
import { ignoring } from '../../system/catching.ts';
import { SYSTEM_PATH } from '../../system/shell.ts';

const TOOL_ENVIRONMENT = {
  PATH: SYSTEM_PATH,
  LC_ALL: 'C',
  LVM_SUPPRESS_FD_WARNINGS: '1',
  // Set on machines that run no udev.
  DM_DISABLE_UDEV: process.env.DM_DISABLE_UDEV,
};

/** A disk tool's output. There is no timeout: wiping a disk takes hours, and half a resize helps nobody. */
export function run(program: string, ...args: string[]): Promise<string> {
  return new Promise((resolve, reject) => {
    execFile(program, args, { env: TOOL_ENVIRONMENT, maxBuffer: 2 ** 26 }, (cause, stdout, stderr) => {
      if (cause === null) return resolve(stdout.trim());
      const why = errnoOf(cause) === 'ENOENT' ? 'it is not installed' : stderr.trim() || cause.message;
      reject(new BerthError('FailedPrecondition', `${program} failed: ${trimmedLines(why).join('; ')}`, { cause }));
    });
  });
}

/**
 * For work that a signal to the agent's process group must not cut short. Whatever it writes to stderr is a failure,
 * since an older xfs_io exits with 0 after a command has failed.
 */
export async function runDetached(program: string, ...args: string[]): Promise<void> {
  const child = spawn(program, args, { env: TOOL_ENVIRONMENT, detached: true, stdio: ['ignore', 'ignore', 'pipe'] });
  const [[code, signal], stderr] = await Promise.all([once(child, 'close'), text(child.stderr)]);
  if (code === 0 && stderr === '') return;
  refuse(`${program} failed: ${trimmedLines(stderr.trim()).join('; ') || `it ended with ${code ?? signal}`}`);
}

/** For output that can be larger than is worth holding. */
export async function forEachLine(
  [program = '', ...args]: readonly string[],
  visit: (line: string) => void,
): Promise<void> {
  const child = spawn(program, args, { env: TOOL_ENVIRONMENT, stdio: ['ignore', 'pipe', 'pipe'] });
  await once(child, 'spawn');
  async function read(): Promise<void> {
    let rest = '';
    for await (const chunk of child.stdout.setEncoding('utf8')) {
      const lines = `${rest}${chunk}`.split('\n');
      rest = lines.pop() ?? '';
      for (const line of lines) visit(line);
    }
    if (rest) visit(rest);
  }
  try {
    const [[code], stderr] = await Promise.all([once(child, 'close'), text(child.stderr), read()]);
    if (code !== 0) refuse(`${program} failed: ${trimmedLines(stderr.trim()).join('; ')}`);
  } finally {
    child.kill();
  }
}

/** For a disk, or the data that should be on it. */
export function notFound(message: string): never {
  throw new BerthError('NotFound', message);
}

/** Only ENOENT counts as absent. A disk that fails to answer must not be mistaken for an empty one. */
export async function isPresent(path: string): Promise<boolean> {
  return (await lstat(path).catch(ignoring('ENOENT'))) !== undefined;
}

/** Puts on disk everything written to the file system that holds `folder`. */
export async function syncFileSystem(folder: string): Promise<void> {
  // A container may have made its volume unreadable to an agent without root. The parent is then on the same file
  // system, and is the agent's own.
  const opened = await access(folder, constants.R_OK).then(
    () => folder,
    (error) => (errnoOf(error) === 'EACCES' ? dirname(folder) : folder),
  );
  await (process.platform === 'linux' ? run('sync', '--file-system', opened) : run('sync'));
}

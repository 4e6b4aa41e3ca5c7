import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { pipeline } from 'node:stream/promises';
import { errnoOf, refuse } from '../../../../libs/basics/errors/berth-error.ts';
import { trimmedLines } from '../../../../libs/basics/text/trim.ts';
import { borrowedRoot } from '../../system/as-root.ts';
import { SYSTEM_PATH } from '../../system/shell.ts';
import { startThroughEngine } from './through-engine.ts';
import type { FileTool, FileToolOptions, ToolExit } from './tool-process.ts';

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

import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { isAbsolute, join } from 'node:path';
import { errnoOf } from '../../../libs/basics/errors/berth-error.ts';

export const IS_ROOT = process.getuid?.() === 0;
export const SH = '/bin/sh';
/** Where Berth's own helpers are found, whatever a pod sets as its PATH. */
export const SYSTEM_PATH = `/usr/sbin:/usr/bin:/sbin:/bin:${process.env.PATH ?? ''}`.replace(/:$/, '');
const TOOL_TIMEOUT_MS = 10_000;

/** Arguments that run `script`, then become the command that follows them. The process id stays the same. */
export function before(script: string): string[] {
  return [SH, '-c', `${script} && exec "$@"`, 'berth'];
}

/** A system tool's output, given `input`. Fails with what it wrote to stderr. */
export function runTool(
  [program = '', ...args]: readonly string[],
  input = '',
  timeoutMs = TOOL_TIMEOUT_MS,
): Promise<string> {
  const options = { env: { PATH: SYSTEM_PATH, LC_ALL: 'C' }, timeout: timeoutMs, maxBuffer: 256 * 1024 * 1024 };
  return new Promise((resolve, reject) => {
    const child = execFile(program, args, options, (cause, stdout, stderr) => {
      const missing = errnoOf(cause) === 'ENOENT' ? `there is no "${program}" program` : undefined;
      if (cause) reject(new Error(missing ?? (stderr.trim() || cause.message), { cause }));
      else resolve(stdout);
    });
    // If the program stops reading, its exit says why.
    child.stdin?.on('error', () => {}).end(input);
  });
}

/** `path` is a list of folders, as in PATH. Relative ones are skipped. */
export function findProgram(name: string, path: string): string | undefined {
  const candidates = path.split(':').map((folder) => join(folder, name));
  return candidates.find((file) => isAbsolute(file) && existsSync(file));
}

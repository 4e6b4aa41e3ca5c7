import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { isAbsolute, join } from 'node:path';
import { promisify } from 'node:util';
import { refuse } from '../../basics/errors/berth-error.ts';

export const NOT_INSTALLED = 'restic is not installed';
/** The operator's own PATH comes first, since that is where a newer restic would be. */
export const RESTIC_PATH = [process.env.PATH, '/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin'].filter(Boolean).join(':');

export function findRestic(): string | undefined {
  return RESTIC_PATH.split(':')
    .map((folder) => join(folder, 'restic'))
    .find((file) => isAbsolute(file) && existsSync(file));
}

/** What the installed restic can do that Debian 12's, 0.14, cannot. */
export async function resticFeatures(): Promise<{ restoresHoles: boolean; keepsRawLinks: boolean }> {
  const { stdout } = await promisify(execFile)(findRestic() ?? refuse(NOT_INSTALLED), ['version'], { env: {} });
  const minor = Number(/^restic 0\.(\d+)/.exec(stdout)?.[1] ?? Infinity);
  return { restoresHoles: minor >= 15, keepsRawLinks: minor >= 16 };
}

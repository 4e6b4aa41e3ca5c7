import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { isAbsolute, join } from 'node:path';
import { promisify } from 'node:util';

export const NOT_INSTALLED = 'restic is not installed';
/** The operator's own PATH comes first, since that is where a newer restic would be. */
export const RESTIC_PATH = [process.env.PATH, '/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin'].filter(Boolean).join(':');

export function findRestic(): string | undefined {
  return RESTIC_PATH.split(':')
    .map((folder) => join(folder, 'restic'))
    .find((file) => isAbsolute(file) && existsSync(file));
}

/** Before 0.15, restic writes a file's holes as zeros. */
export async function restoresHoles(program: string): Promise<boolean> {
  const { stdout } = await promisify(execFile)(program, ['restore', '--help'], { env: {} });
  return stdout.includes('--sparse');
}

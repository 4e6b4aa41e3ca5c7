import { readFileSync } from 'node:fs';
import { packagePath } from './package-path.ts';

let version: string | undefined;

/** Read once, since an upgrade replaces the file under a running process. */
export function packageVersion(): string {
  version ??= String(JSON.parse(readFileSync(packagePath('package.json'), 'utf8')).version);
  return version;
}

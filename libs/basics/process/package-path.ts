import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';

/** A file of Berth's own, found by the package's name, which works from the source, dist/ and the bundle alike. */
export function packagePath(...parts: string[]): string {
  return join(dirname(createRequire(import.meta.url).resolve('berth-cluster/package.json')), ...parts);
}

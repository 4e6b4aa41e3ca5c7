import { createRequire } from 'node:module';

export function packageVersion(): string {
  // By its own name, which works from the source and from dist/ alike.
  return createRequire(import.meta.url)('berth-cluster/package.json').version;
}

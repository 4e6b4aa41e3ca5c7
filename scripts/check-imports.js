// Refuses an import from one service into another, or from libs/ or dashboard/ into a service. Tests may put services together.
import { readdirSync, readFileSync } from 'node:fs';
import { posix } from 'node:path';

const RELATIVE_IMPORT = /\b(?:from|import|require)\s*\(?\s*['"`](\.{1,2}\/[^'"`]*)/g;
const SHARED = ['libs', 'gen'];

/** "libs", "cli" or "services/api". */
const partOf = (path) => path.split('/', path.startsWith('services/') ? 2 : 1).join('/');

const sources = ['dashboard', 'libs', 'services']
  .flatMap((folder) => readdirSync(folder, { recursive: true }).map((name) => `${folder}/${name}`))
  .filter((path) => /(?<!\.test|\.fixture)\.tsx?$/.test(path));

for (const path of sources) {
  const text = readFileSync(path, 'utf8');
  for (const { 1: specifier, index } of text.matchAll(RELATIVE_IMPORT)) {
    const target = partOf(posix.join(posix.dirname(path), specifier));
    if (target === partOf(path) || SHARED.includes(target)) continue;
    const line = text.slice(0, index).split('\n').length;
    console.error(`${path}:${line}: imports from ${target}; services share only libs/ and gen/`);
    process.exitCode = 1;
  }
}

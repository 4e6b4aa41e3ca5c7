// Checks that imports run only downward and form no cycle. Type and dynamic imports count. Tests and fixtures are
// exempt, since they put services together.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { posix } from 'node:path';

const RELATIVE_IMPORT = /\b(?:from|import|require)\s*\(?\s*['"`](\.{1,2}\/[^'"`]*)/g;
const LAYERS = ['basics', 'transport', 'model', 'decisions', 'client'];
/** What each top folder may import besides itself and gen/. A service counts as a folder of its own. */
const MAY_IMPORT = {
  libs: [],
  builder: ['libs'],
  dashboard: ['libs'],
  services: ['libs'],
  server: ['libs', 'services'],
  cli: ['libs', 'services', 'server'],
  bench: ['libs', 'services', 'server', 'cli', 'test'],
  chaos: ['libs', 'services', 'server', 'cli', 'test', 'bench'],
};

function fail(message) {
  console.error(message);
  process.exitCode = 1;
}

const prefixOf = (path, depth) => path.split('/', depth).join('/');
const partOf = (path) => prefixOf(path, path.startsWith('services/') ? 2 : 1);
/** The package's entry file is above every layer, and an unknown layer is -1. */
const rankOf = (path) => (path === 'libs/index.ts' ? LAYERS.length : LAYERS.indexOf(path.split('/')[1]));

function importsOf(from) {
  const text = readFileSync(from, 'utf8');
  return [...text.matchAll(RELATIVE_IMPORT)].map(({ 1: specifier, index }) => {
    const to = posix.join(posix.dirname(from), specifier);
    return { from, to, shown: `${from}:${text.slice(0, index).split('\n').length} imports ${to}` };
  });
}

function brokenRule({ from, to }) {
  const [top, targetTop] = [prefixOf(from, 1), prefixOf(to, 1)];
  if (top === 'libs' && targetTop === 'libs' && rankOf(to) > rankOf(from)) {
    return `layers import only downward: ${LAYERS.join(' < ')}`;
  }
  const allowed = [...MAY_IMPORT[top], 'gen'];
  if (partOf(from) === partOf(to) || allowed.includes(targetTop)) return undefined;
  return `${partOf(from)} may import only ${allowed.join(', ')}`;
}

/** Reports each cycle among the nodes that `nodeOf` groups files into, with one import for each of its edges. */
function checkCycles(what, imports, nodeOf) {
  const edges = new Map();
  for (const each of imports) {
    const [from, to] = [nodeOf(each.from), nodeOf(each.to)];
    if (from !== to) edges.set(from, (edges.get(from) ?? new Map()).set(to, each));
  }
  const visited = new Set();
  function visit(node, trail) {
    const start = trail.findIndex(({ from }) => nodeOf(from) === node);
    if (start >= 0) fail([`a cycle between ${what}:`, ...trail.slice(start).map(({ shown }) => shown)].join('\n  '));
    if (visited.has(node)) return;
    visited.add(node);
    for (const [next, edge] of edges.get(node) ?? []) visit(next, [...trail, edge]);
  }
  for (const node of edges.keys()) visit(node, []);
}

const sources = Object.keys(MAY_IMPORT)
  .filter(existsSync)
  .flatMap((folder) => readdirSync(folder, { recursive: true }).map((name) => `${folder}/${name}`))
  .filter((path) => /(?<!\.test|\.fixture)\.tsx?$/.test(path))
  .sort();
const imports = sources.flatMap(importsOf);
const inLibs = (path) => path.startsWith('libs/');

for (const path of sources.filter((each) => inLibs(each) && rankOf(each) < 0)) {
  fail(`${path} is in no layer; the layers are ${LAYERS.join(', ')}`);
}
for (const each of imports) {
  const rule = brokenRule(each);
  if (rule) fail(`${each.shown}; ${rule}`);
}
checkCycles(
  'folders',
  imports.filter(({ from }) => inLibs(from)),
  (path) => prefixOf(posix.dirname(path), 3),
);
checkCycles('files', imports, (path) => path);

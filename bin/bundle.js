// Loads the chunks of the bundled program with the bytecode that the build made of them, which Node's own loaders cannot.
import { createRequire } from 'node:module';

const require = createRequire(import.meta.url);
// Importing these would also load all that they otherwise load on first use.
const { readFileSync } = require('node:fs');
const { fileURLToPath } = require('node:url');
const { Script } = require('node:vm');

export const BUNDLE = new URL('../dist/bundle/', import.meta.url);

/** Bytecode is of use only to the Node that made it. Any other compiles the source. */
export const bytecodeNameOf = (chunk) => `${chunk}.${process.version}-${process.platform}-${process.arch}`;

/** The source of a chunk is a function of `require` and its own URL, which returns its exports. */
export function compileChunk(chunk, cachedData) {
  const filename = fileURLToPath(new URL(chunk, BUNDLE));
  return new Script(readFileSync(filename, 'utf8'), { filename, cachedData });
}

export function readBytecode(chunk) {
  try {
    return readFileSync(new URL(bytecodeNameOf(chunk), BUNDLE));
  } catch (error) {
    if (error.code !== 'ENOENT') throw error;
  }
}

/** Bytecode holds every function, called or not. `berth agent` starts once, and would keep 4 MiB of it for months. */
const usesBytecode = process.argv[2] !== 'agent';
const loaded = new Map();

/** A chunk, as "./NAME", or else a built-in module or an installed package. */
export function load(name) {
  if (!loaded.has(name)) loaded.set(name, name.startsWith('./') ? runChunk(name) : require(name));
  return loaded.get(name);
}
load.resolve = require.resolve;

function runChunk(chunk) {
  const bytecode = usesBytecode ? readBytecode(chunk) : undefined;
  return compileChunk(chunk, bytecode).runInThisContext()(load, new URL(chunk, BUNDLE).href);
}

// Bundles the `berth` program for bin/bundle.js. Most of its start was spent finding small files and compiling them.
import { mkdir, readdir, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { setFlagsFromString } from 'node:v8';
import { build, transform } from 'esbuild';
import { BUNDLE, bytecodeNameOf, compileChunk } from '../bin/bundle.js';
import { decodedDescriptors } from './decoded-descriptors.js';

const outdir = fileURLToPath(BUNDLE);

/** Some gRPC packages read .proto files beside their code, so they are pointed at their installed copy. */
const installedFolders = {
  name: 'installed-folders',
  setup({ onLoad }) {
    onLoad({ filter: /node_modules\/(@grpc\/|grpc-|etcd3\/).*\.js$/ }, async ({ path }) => {
      const installed = JSON.stringify(path.split('node_modules/').at(-1));
      const folder = `require("node:path").dirname(require.resolve(${installed}))`;
      return { contents: (await readFile(path, 'utf8')).replaceAll('__dirname', folder) };
    });
  },
};

/** Protobuf registers a .proto file once for every chain of imports that leads to it. Once is enough. */
const importsRegisteredOnce = {
  name: 'imports-registered-once',
  setup({ onLoad }) {
    onLoad({ filter: /node_modules\/@bufbuild\/protobuf\/dist\/esm\/registry\.js$/ }, async ({ path }) => {
      const [source, call] = [await readFile(path, 'utf8'), 'this.addFile(f, skipTypes, withDeps);'];
      if (!source.includes(call)) throw new Error(`${path} no longer has "${call}"`);
      return { contents: source.replace(call, `if (!files.has(f.proto.name)) ${call}`) };
    });
  },
};

/** V8 takes bytecode for a script but not for a module, and esbuild splits only modules. So each is converted. */
async function asScript(source) {
  const { code } = await transform(source, {
    format: 'cjs',
    supported: { 'dynamic-import': false },
    define: { 'import.meta.url': 'chunkUrl' },
    // V8 keeps each chunk's source in memory. Names are left as they are, for stack traces.
    minifyWhitespace: true,
    lineLimit: 200,
  });
  // esbuild would put a second getter before each export, and V8 cannot inline that one.
  const direct = code.replace(
    /(module\.exports=\s*)__toCommonJS\(\s*(\w+)\)/,
    '$1__defProp($2, "__esModule", { value: true })',
  );
  return `(function (require, chunkUrl) { "use strict"; const module = { exports: {} };\n${direct}return module.exports;\n})\n`;
}

/** Of every function, where V8 would otherwise compile each at its first call. */
function bytecodeOf(chunk) {
  setFlagsFromString('--no-lazy');
  const script = compileChunk(chunk);
  // V8 refuses bytecode that was saved under other flags.
  setFlagsFromString('--lazy');
  return script.createCachedData();
}

/** A program that is running may load the file at any moment. */
async function replaceFile(name, content) {
  const draft = join(outdir, '..', `${name}.${process.pid}`);
  await writeFile(draft, content);
  await rename(draft, join(outdir, name));
}

export async function bundleProgram() {
  const { outputFiles } = await build({
    entryPoints: ['cli/run-program.ts'],
    outdir,
    write: false,
    bundle: true,
    splitting: true,
    format: 'esm',
    platform: 'node',
    target: 'node20',
    // These have native code, or load more of themselves at run time.
    external: ['lmdb', 'dockerode'],
    plugins: [installedFolders, importsRegisteredOnce, decodedDescriptors],
    logLevel: 'warning',
  });
  await mkdir(outdir, { recursive: true });
  const current = new Set();
  await Promise.all(
    outputFiles.map(async ({ path, text }) => {
      const chunk = basename(path);
      await replaceFile(chunk, await asScript(text));
      await replaceFile(bytecodeNameOf(chunk), bytecodeOf(chunk));
      current.add(chunk).add(bytecodeNameOf(chunk));
    }),
  );
  for (const name of await readdir(outdir)) if (!current.has(name)) await rm(join(outdir, name));
}

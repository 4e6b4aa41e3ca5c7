// Compiles everything into dist/, then bundles the `berth` program: most of its start was spent finding small files.
import { spawnSync } from 'node:child_process';
import { readdir, readFile, rm } from 'node:fs/promises';
import { relative, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';
import { bundleDashboard } from './build-dashboard.js';

process.chdir(fileURLToPath(new URL('..', import.meta.url)));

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

/** For the CommonJS packages in a bundle. */
const WITH_REQUIRE = {
  js: "import { createRequire as requireFrom } from 'node:module'; const require = requireFrom(import.meta.url);",
};

async function bundleProgram(outdir) {
  const { metafile } = await build({
    entryPoints: ['cli/main.ts'],
    outdir,
    bundle: true,
    splitting: true,
    format: 'esm',
    platform: 'node',
    target: 'node20',
    // These have native code, or load more of themselves at run time.
    external: ['lmdb', 'dockerode'],
    banner: WITH_REQUIRE,
    plugins: [installedFolders],
    metafile: true,
    logLevel: 'warning',
  });
  for (const name of await readdir(outdir)) {
    const path = relative('.', resolve(outdir, name));
    if (!(path in metafile.outputs)) await rm(path);
  }
}

/** The program of build pods, which have no packages installed. It copies the file server into slugs. */
function bundleBuilder(outdir) {
  const entryPoints = ['builder/builder.ts', 'builder/static-server.ts'];
  return build({
    entryPoints,
    outdir,
    bundle: true,
    format: 'esm',
    platform: 'node',
    banner: WITH_REQUIRE,
    logLevel: 'warning',
  });
}

const { status } = spawnSync('node_modules/.bin/tsc', { stdio: 'inherit' });
if (status !== 0) process.exit(status ?? 1);
await bundleProgram('dist/bundle');
await bundleBuilder('dist/build-pod');
await bundleDashboard('dist/dashboard');

// Compiles everything into dist/, then bundles the `berth` program, the program of build pods and the dashboard.
import { spawnSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';
import { bundleDashboard } from './build-dashboard.js';
import { bundleProgram } from './build-program.js';

process.chdir(fileURLToPath(new URL('..', import.meta.url)));

/** For the CommonJS packages in a bundle. */
const WITH_REQUIRE = {
  js: "import { createRequire as requireFrom } from 'node:module'; const require = requireFrom(import.meta.url);",
};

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
await bundleProgram();
await bundleBuilder('dist/build-pod');
await bundleDashboard('dist/dashboard');

import { resolve } from 'node:path';
import { build } from 'esbuild';

/** The dashboard shares files of libs/ in which other functions need Node. Those are dropped, with their imports. */
const withoutNode = {
  name: 'without-node',
  setup({ onResolve }) {
    onResolve({ filter: /^node:/ }, () => ({ external: true, sideEffects: false }));
    onResolve({ filter: /\.ts$/ }, ({ resolveDir, path }) => {
      const file = resolve(resolveDir, path);
      return { path: file, sideEffects: file.startsWith(resolve('dashboard')) };
    });
  },
};

export async function bundleDashboard(outdir) {
  const { metafile } = await build({
    entryPoints: [
      { in: 'dashboard/main.tsx', out: 'dashboard' },
      { in: 'dashboard/styles/index.css', out: 'dashboard' },
      'dashboard/index.html',
      'dashboard/icon.svg',
    ],
    loader: { '.html': 'copy', '.svg': 'copy' },
    outdir,
    bundle: true,
    minify: true,
    format: 'esm',
    target: 'es2023',
    plugins: [withoutNode],
    metafile: true,
    logLevel: 'warning',
  });
  const needed = new Set(Object.values(metafile.outputs).flatMap(({ imports }) => imports.map(({ path }) => path)));
  if (needed.size > 0) throw new Error(`the dashboard uses code that needs ${[...needed].join(', ')}`);
}

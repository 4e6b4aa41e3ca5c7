// The generated code decodes its .proto files at every start, which is a fifth of a short command. The bundle holds
// them decoded, as JSON.
import { readFile } from 'node:fs/promises';
import { relative, resolve } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';

const ENCODED = /\bfileDesc\("[^"]*"/;
const RESTORE = `import { restoreFile } from ${JSON.stringify(fileURLToPath(new URL('restore-file.js', import.meta.url)))};`;

export const jsonOf = (proto) =>
  JSON.stringify(proto, (_key, value) => (value instanceof Uint8Array ? [...value] : value));

/** An esbuild plugin. It reads the descriptors from dist/, so tsc must have run. */
export const decodedDescriptors = {
  name: 'decoded-descriptors',
  setup({ onLoad }) {
    onLoad({ filter: /\/gen\/.*_pb\.ts$/ }, async ({ path }) => {
      const compiled = await import(pathToFileURL(resolve('dist', relative('.', path)).replace(/ts$/, 'js')));
      const { proto } = Object.values(compiled).find(({ kind }) => kind === 'file');
      const json = JSON.stringify(jsonOf(proto));
      const source = (await readFile(path, 'utf8')).replace(ENCODED, () => `restoreFile(${json}`);
      return { contents: `${RESTORE}\n${source}`, loader: 'ts' };
    });
  },
};

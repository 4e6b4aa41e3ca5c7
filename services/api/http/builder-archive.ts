import { readdir, readFile } from 'node:fs/promises';
import { gzipSync } from 'node:zlib';
import { pack } from 'tar-stream';
import { packagePath } from '../../../libs/service/package-path.ts';

const IMPORTED = ['apps/names.js', 'errors/berth-error.js', 'manifest/encoding.js', 'manifest/wording.js'];

let archive: Promise<Buffer> | undefined;

async function assemble(): Promise<Buffer> {
  const own = (await readdir(packagePath('dist/libs/build'))).filter((name) => name.endsWith('.js'));
  const tar = pack();
  tar.entry({ name: 'libs/package.json' }, '{ "type": "module" }\n');
  for (const file of [...own.map((name) => `build/${name}`), ...IMPORTED]) {
    tar.entry({ name: `libs/${file}` }, await readFile(packagePath('dist/libs', file)));
  }
  tar.finalize();
  const chunks: Uint8Array[] = [];
  for await (const chunk of tar) chunks.push(chunk as Uint8Array);
  return gzipSync(Buffer.concat(chunks));
}

/** The builder's code. A build fetches it, so that it matches this API and needs nothing of Berth's on its node. */
export function builderArchive(): Promise<Buffer> {
  archive ??= assemble();
  return archive;
}

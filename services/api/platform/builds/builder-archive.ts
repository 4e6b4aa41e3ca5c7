import { readdir, readFile } from 'node:fs/promises';
import { buffer } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { pack } from 'tar-stream';
import { packagePath } from '../../../../libs/basics/process/package-path.ts';

let archive: Promise<Buffer> | undefined;

async function assemble(): Promise<Buffer> {
  const tar = pack();
  // These paths must not change: stored build Jobs run libs/build/builder.js from this archive.
  tar.entry({ name: 'libs/package.json' }, '{ "type": "module" }\n');
  for (const name of await readdir(packagePath('dist/build-pod'))) {
    tar.entry({ name: `libs/build/${name}` }, await readFile(packagePath('dist/build-pod', name)));
  }
  tar.finalize();
  return gzipSync(await buffer(tar as AsyncIterable<Buffer>));
}

/** The builder's code. A build fetches it, so that it matches this API and needs nothing of Berth's on its node. */
export function builderArchive(): Promise<Buffer> {
  archive ??= assemble();
  return archive;
}

import { createReadStream } from 'node:fs';
import { readlink } from 'node:fs/promises';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { pack } from 'tar-stream';
import type { ImageBuildSpec } from '../../libs/model/apps/build-spec.ts';
import { type BuildFiles, type ContextFile, DOCKERFILE } from './context-files.ts';
import { callEngine } from './engine-api.ts';

const CPU_PERIOD_MICROS = 100_000;
/** If Podman is given any pattern to exclude, it does not read the ignore file, to which it would apply other rules. */
const MATCHES_NOTHING = '.berth-leaves-out-nothing';

function archiveOf(files: readonly ContextFile[]): Readable {
  const tar = pack();
  async function fill(): Promise<void> {
    for (const { path, source, stats } of files) {
      const header = { name: path, mode: stats.mode & 0o777, mtime: stats.mtime };
      if (stats.isDirectory()) tar.entry({ ...header, type: 'directory' });
      else if (stats.isSymbolicLink()) tar.entry({ ...header, type: 'symlink', linkname: await readlink(source) });
      else await pipeline(createReadStream(source), tar.entry({ ...header, size: stats.size }));
    }
    tar.finalize();
  }
  fill().catch((error) => tar.destroy(error));
  return Readable.from(tar);
}

export async function buildOnPodman({ dockerfile, context }: BuildFiles, spec: ImageBuildSpec): Promise<void> {
  const { engineSocket, name, memoryBytes, cpuMilli } = spec;
  const others = context.filter(({ path }) => path !== DOCKERFILE);
  const excludes = JSON.stringify([others.length === context.length ? DOCKERFILE : MATCHES_NOTHING]);
  const query = new URLSearchParams({ t: name, forcerm: '1', layers: '1', excludes });
  if (memoryBytes > 0) query.set('memory', String(memoryBytes));
  if (cpuMilli > 0) {
    query.set('cpuperiod', String(CPU_PERIOD_MICROS));
    query.set('cpuquota', String((CPU_PERIOD_MICROS * cpuMilli) / 1000));
  }
  const body = archiveOf([dockerfile, ...others]);
  await callEngine(engineSocket, { path: `/build?${query}`, what: 'the Dockerfile', body });
}

import { fromBinary } from '@bufbuild/protobuf';
import { BuildProgressSchema } from '../../gen/berth/internal/v1/buildkit_pb.ts';
import type { ImageBuildSpec } from '../../libs/model/apps/build-spec.ts';
import { type FileSource, openSession } from './buildkit-session.ts';
import type { BuildFiles } from './context-files.ts';
import { callEngine, type EngineEvent, repositoryOf, unusable } from './engine-api.ts';

/** Prints each step as it starts, and its output. */
function createProgressPrinter(): (event: EngineEvent) => void {
  const shown = new Set<string>();
  return ({ id, aux }) => {
    if (id !== 'moby.buildkit.trace') return;
    const { steps, output } = fromBinary(BuildProgressSchema, Buffer.from(String(aux), 'base64'));
    for (const { digest, name, cached, started } of steps) {
      if (!started || shown.has(digest) || name.startsWith('[internal]')) continue;
      shown.add(digest);
      console.log(cached ? `${name} (cached)` : name);
    }
    for (const { text } of output) process.stdout.write(text);
  };
}

/** Uses BuildKit, since Docker's older builder lacks much of today's syntax. BuildKit accepts no resource limits. */
export async function buildOnDocker({ dockerfile, context }: BuildFiles, spec: ImageBuildSpec): Promise<void> {
  const { engineSocket, name } = spec;
  const files: FileSource = (folder, paths) => {
    if (folder === 'dockerfile') return [dockerfile];
    // BuildKit first asks for this file alone, and would be sent everything twice.
    return paths === '.dockerignore' ? context.filter(({ path }) => path === paths) : context;
  };
  const session = await openSession(engineSocket, repositoryOf(name), files).catch(unusable);
  const query = new URLSearchParams({ t: name, version: '2', remote: 'client-session', session: session.id });
  const call = { path: `/build?${query}`, what: 'the Dockerfile' };
  await callEngine(engineSocket, call, createProgressPrinter()).finally(session.close);
}

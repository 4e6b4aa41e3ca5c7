import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import type { ImageBuildSpec } from '../../libs/model/apps/build-spec.ts';
import { WEB } from '../../libs/model/apps/names.ts';
import { type BuildContext, type BuildOutput, printHeading, run } from '../build-context.ts';
import { findBuildFiles } from './context-files.ts';
import { callEngine, engineKindAt, repositoryOf } from './engine-api.ts';
import { buildOnDocker } from './on-docker.ts';
import { buildOnPodman } from './on-podman.ts';

/** Builds the Dockerfile. Ignored files never reach the engine, and the engine's own layers serve as the cache. */
export async function buildImage(build: BuildContext, archive: string, spec: ImageBuildSpec): Promise<BuildOutput> {
  const { engineSocket, name, push } = spec;
  printHeading('Building the Dockerfile');
  // The image gets its own copy of the source, with the archive's file modes whatever the umask.
  const folder = join(build.scratch, 'context');
  await mkdir(folder);
  await run(build, ['tar', '-xzpof', archive, '-C', folder], { label: 'tar' });
  const engine = await engineKindAt(engineSocket);
  await (engine === 'podman' ? buildOnPodman : buildOnDocker)(await findBuildFiles(folder, engine), spec);
  if (push) {
    printHeading(`Pushing ${name}`);
    const path = `/images/${repositoryOf(name)}/push?tag=${name.slice(name.lastIndexOf(':') + 1)}`;
    await callEngine(engineSocket, { path, what: 'the push' });
  }
  return { language: 'Dockerfile', defaults: new Map([[WEB, '']]) };
}

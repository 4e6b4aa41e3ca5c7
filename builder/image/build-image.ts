import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import type { ImageBuildSpec } from '../../libs/model/apps/build-spec.ts';
import { WEB } from '../../libs/model/apps/names.ts';
import { announce, type BuildContext, type Built, run } from '../build-context.ts';
import { findBuildFiles } from './context-files.ts';
import { ask, productAt, repositoryOf } from './engine-api.ts';
import { buildOnDocker } from './on-docker.ts';
import { buildOnPodman } from './on-podman.ts';

/** What the ignore file names never reaches the engine. The engine's own layers are the cache. */
export async function buildImage(workshop: BuildContext, archive: string, order: ImageBuildSpec): Promise<Built> {
  const { engineSocket, name, push } = order;
  announce('Building the Dockerfile');
  // A copy of its own, with the archive's modes whatever the umask.
  const folder = join(workshop.scratch, 'context');
  await mkdir(folder);
  await run(workshop, ['tar', '-xzpof', archive, '-C', folder], { label: 'tar' });
  const product = await productAt(engineSocket);
  await (product === 'podman' ? buildOnPodman : buildOnDocker)(await findBuildFiles(folder, product), order);
  if (push) {
    announce(`Pushing ${name}`);
    const path = `/images/${repositoryOf(name)}/push?tag=${name.slice(name.lastIndexOf(':') + 1)}`;
    await ask(engineSocket, { path, what: 'the push' });
  }
  return { language: 'Dockerfile', defaults: new Map([[WEB, '']]) };
}

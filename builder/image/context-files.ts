import { existsSync, type Stats } from 'node:fs';
import { lstat, readdir, readFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { refuse } from '../../libs/basics/errors/berth-error.ts';
import { decodeText, normalizeText } from '../../libs/basics/text/encoding.ts';
import { parseDockerignore } from './dockerignore.ts';

export const DOCKERFILE = 'Dockerfile';

/** The first that exists is used. Docker itself knows only its own names, but an app may be built on either engine. */
const IGNORE_FILES = {
  docker: ['Dockerfile.dockerignore', '.dockerignore', 'Dockerfile.containerignore', '.containerignore'],
  podman: ['Dockerfile.containerignore', 'Dockerfile.dockerignore', '.containerignore', '.dockerignore'],
};

export type EngineKind = keyof typeof IGNORE_FILES;

export interface ContextFile {
  /** Relative to the context's folder. */
  readonly path: string;
  /** The absolute path to read from. */
  readonly source: string;
  readonly stats: Stats;
}

export interface BuildFiles {
  /** The engine needs it even if the ignore file names it. */
  readonly dockerfile: ContextFile;
  readonly context: readonly ContextFile[];
}

async function readIgnoreRules(folder: string, engine: EngineKind): Promise<(path: string) => boolean> {
  const name = IGNORE_FILES[engine].find((each) => existsSync(join(folder, each)));
  if (name === undefined) return () => false;
  const text = decodeText(await readFile(join(folder, name)));
  if (typeof text !== 'string') refuse(`${name}:${text.line}: ${text.message}`);
  return parseDockerignore(normalizeText(text), name);
}

/** What a Dockerfile may copy from `folder`: each folder before its contents, and names in the order of their bytes. */
export async function listContext(folder: string, engine: EngineKind): Promise<ContextFile[]> {
  const isIgnored = await readIgnoreRules(folder, engine);
  async function list(parent: string): Promise<ContextFile[]> {
    const names = (await readdir(join(folder, parent))).sort((a, b) => Buffer.compare(Buffer.from(a), Buffer.from(b)));
    const groups: ContextFile[][] = [];
    for (const path of names.map((name) => join(parent, name))) {
      const source = join(folder, path);
      const stats = await lstat(source);
      // A later line may bring back part of a folder that is left out.
      const inside = stats.isDirectory() ? await list(path) : [];
      if (inside.length > 0 || !isIgnored(path)) groups.push([{ path, source, stats }], inside);
    }
    return groups.flat();
  }
  return list('');
}

export async function findBuildFiles(folder: string, engine: EngineKind): Promise<BuildFiles> {
  const source = join(folder, DOCKERFILE);
  const dockerfile = { path: DOCKERFILE, source, stats: await stat(source) };
  return { dockerfile, context: await listContext(folder, engine) };
}

import { createHash } from 'node:crypto';
import { chmod, mkdir, readlink, rename, rm, symlink } from 'node:fs/promises';
import { dirname, isAbsolute, join, normalize } from 'node:path';
import type { Volume } from '../../../../gen/berth/v1/pod_pb.ts';
import { makeFolder, syncPath, writeFlushed } from '../../../../libs/basics/files/durable-files.ts';
import { type KeyedFiles, volumeFilesOf } from '../../../../libs/model/pods/volume-files.ts';
import { namesIn, removeFolder } from '../../system/paths.ts';
import { configError, fieldValue, type NodeFacts, resourceValue } from '../config/downward.ts';
import { type ConfigKind, dataOf, missingKey, type PodConfig } from '../config/pod-config.ts';
import type { WantedPod } from '../pod-state.ts';
import type { FsGroup } from './fs-group.ts';

const DEFAULT_MODE = 0o644;
const CURRENT = '..data';

interface ProjectedFile {
  readonly path: string;
  readonly content: Buffer;
  readonly mode: number;
}

/** Without a mode, it has its volume's. */
type SourceFile = Omit<ProjectedFile, 'mode'> & { readonly mode: number | undefined };

function keyFiles(config: PodConfig, kind: ConfigKind, source: KeyedFiles): SourceFile[] {
  const data = dataOf(config, kind, source) ?? new Map<string, Buffer>();
  const everyKey = [...data.keys()].sort().map((key) => ({ key, path: key, mode: undefined }));
  return (source.items.length > 0 ? source.items : everyKey).flatMap(({ key, path, mode }) => {
    const content = data.get(key);
    if (content === undefined && !source.optional) throw missingKey(kind, source.name, key);
    return content ? { path, content, mode } : [];
  });
}

/** The files of a configMap, secret, downwardAPI or projected volume. Undefined for any other sort. */
export function filesOf(
  volume: Volume,
  pod: WantedPod,
  node: NodeFacts,
  config: PodConfig,
  podAddress: string,
): ProjectedFile[] | undefined {
  const wanted = volumeFilesOf(volume);
  if (wanted === undefined) return undefined;
  const files = wanted.sources.flatMap(({ configMap, secret, downwardApi }) => {
    if (configMap) return keyFiles(config, 'ConfigMap', configMap);
    if (secret) return keyFiles(config, 'Secret', secret);
    return (downwardApi?.items ?? []).map(({ path, fieldRef, resourceFieldRef, mode }) => {
      const text = fieldRef
        ? fieldValue(fieldRef, pod, node, podAddress)
        : resourceFieldRef && resourceValue(resourceFieldRef, pod, node);
      return { path, content: Buffer.from(text ?? ''), mode };
    });
  });
  const lastOfEachPath = new Map(files.map((file) => [normalize(file.path), file]));
  const defaultMode = wanted.defaultMode ?? DEFAULT_MODE;
  return [...lastOfEachPath.values()].map((file) => ({ ...file, mode: file.mode ?? defaultMode }));
}

function topName(path: string): string {
  const [name = ''] = normalize(path).split('/');
  if (isAbsolute(path) || name.startsWith('..') || name === '.')
    throw configError(`"${path}" is not a path inside its volume`);
  return name;
}

/**
 * Makes `folder` hold `files`, all changing at one instant. The layout is Kubernetes', which programs that watch their
 * config rely on: each name is a link through `..data`, which is itself a link to the current version.
 */
export async function project(
  folder: string,
  files: readonly ProjectedFile[],
  group: FsGroup | undefined,
): Promise<void> {
  const names = new Set(files.map(({ path }) => topName(path)));
  const digest = createHash('sha256');
  for (const { path, content, mode } of files) digest.update(`${path}\0${mode}\0${content.length}\0`).update(content);
  const version = `..${digest.digest('hex').slice(0, 16)}`;
  const targetOf = (name: string): Promise<string | undefined> => readlink(join(folder, name)).catch(() => undefined);

  if ((await targetOf(CURRENT)) !== version) {
    await removeFolder(join(folder, version));
    await mkdir(join(folder, version), { recursive: true });
    // Flushed, or after a power cut the link could name this version while its files are empty.
    const folders = new Set([join(folder, version)]);
    for (const { path, content, mode } of files) {
      const file = join(folder, version, path);
      await makeFolder(dirname(file));
      await writeFlushed(file, content, () => chmod(file, mode));
      folders.add(dirname(file));
    }
    for (const each of folders) await syncPath(each);
    await group?.share(folder, 'r');
    await rm(join(folder, '..next'), { force: true });
    await symlink(version, join(folder, '..next'));
    await rename(join(folder, '..next'), join(folder, CURRENT));
  }
  for (const name of await namesIn(folder)) {
    if (names.delete(name) || name === CURRENT || name === version) continue;
    // Anything else here is the mount point of a volume inside this one.
    if (name.startsWith('..') || (await targetOf(name)) === join(CURRENT, name)) await removeFolder(join(folder, name));
  }
  for (const name of names) await symlink(join(CURRENT, name), join(folder, name));
}

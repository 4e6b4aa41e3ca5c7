import type { Stats } from 'node:fs';
import { mkdir, stat, writeFile } from 'node:fs/promises';
import type { HostPathSource } from '../../../../gen/berth/v1/pod_pb.ts';
import { own } from '../../../../libs/model/resources/metadata.ts';
import { StartError } from '../../runtimes/runtime.ts';
import { ignoring } from '../../system/catching.ts';

const TYPES: Readonly<Record<string, (stats: Stats) => boolean>> = {
  Directory: (stats) => stats.isDirectory(),
  File: (stats) => stats.isFile(),
  Socket: (stats) => stats.isSocket(),
  CharDevice: (stats) => stats.isCharacterDevice(),
  BlockDevice: (stats) => stats.isBlockDevice(),
};

/** Checks a hostPath against its type, and creates it where the type allows. */
export async function prepareHostPath({ path, type }: HostPathSource): Promise<string> {
  const stats = await stat(path).catch(ignoring('ENOENT'));
  const expected = type.replace(/OrCreate$/, '');
  if (stats) {
    if (own(TYPES, expected)?.(stats) === false)
      throw new StartError('FailedMount', `hostPath ${path} is not a ${expected}`);
  } else if (type === 'FileOrCreate') await writeFile(path, '', { mode: 0o644, flag: 'a' });
  else if (type === 'DirectoryOrCreate' || type === '') await mkdir(path, { recursive: true, mode: 0o755 });
  else throw new StartError('FailedMount', `hostPath ${path} does not exist`);
  return path;
}

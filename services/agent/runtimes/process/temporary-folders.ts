// A tenant's host processes have temporary folders of their own, which those of one pod share.

import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { chmod, lstat, mkdir, realpath, stat, writeFile } from 'node:fs/promises';
import { dirname, join, relative } from 'node:path';
import { ignoring } from '../../system/catching.ts';
import { isWithin, removeFolder } from '../../system/paths.ts';
import type { BindMount, PodIdentity } from '../runtime.ts';

const SHARED_MEMORY = '/dev/shm';
const OPEN_AND_STICKY = 0o1777;

function memoryFolderOf({ folder }: PodIdentity): string {
  return join(SHARED_MEMORY, `berth-${createHash('sha256').update(folder).digest('hex').slice(0, 32)}-shm`);
}

/** Makes an entry in a sticky folder that others write in. Once it is root's, they can neither move nor replace it. */
async function claim(path: string, { isFile = false, mode = 0o755 } = {}): Promise<void> {
  await (isFile ? writeFile(path, '', { flag: 'wx' }) : mkdir(path, { mode })).catch(ignoring('EEXIST'));
  const stats = await lstat(path);
  if (stats.uid !== 0 || stats.isSymbolicLink()) throw new Error(`${path} is someone else's`);
  await chmod(path, mode);
}

/** Apps run on the agent's own Node, so one that was unpacked in a temporary folder must stay in sight. */
async function keepNode({ hostPath, mountPath }: BindMount): Promise<BindMount[]> {
  const programs = dirname(process.execPath);
  if (!isWithin(mountPath, programs)) return [];
  const paths =
    programs === mountPath ? [process.execPath] : [programs, join(programs, '..', 'lib')].filter(existsSync);
  for (const path of paths) {
    // Root makes a mount point under this entry, and follows the path to it.
    const [top = ''] = relative(mountPath, path).split('/');
    await claim(join(hostPath, top), { isFile: (await stat(join(mountPath, top))).isFile() });
  }
  return paths.map((path) => ({ hostPath: path, mountPath: path, readOnly: true }));
}

/** `own` covers the machine's temporary folders, and `kept` is what stays visible inside them. */
export async function temporaryFolders(pod: PodIdentity): Promise<Record<'own' | 'kept', BindMount[]>> {
  const wanted = {
    '/tmp': join(pod.folder, 'tmp'),
    '/var/tmp': join(pod.folder, 'var-tmp'),
    [SHARED_MEMORY]: join(memoryFolderOf(pod), 'shm'),
  };
  const own: BindMount[] = [];
  for (const [path, hostPath] of Object.entries(wanted).filter(([path]) => existsSync(path))) {
    const mountPath = await realpath(path);
    if (own.some((other) => isWithin(other.mountPath, mountPath))) continue;
    if (path === SHARED_MEMORY) await claim(memoryFolderOf(pod), { mode: 0o700 });
    await claim(hostPath, { mode: OPEN_AND_STICKY });
    own.push({ hostPath, mountPath, readOnly: false });
  }
  return { own, kept: (await Promise.all(own.map(keepNode))).flat() };
}

/** The others are in the pod's folder, and go with it. */
export async function releaseSharedMemory(pod: PodIdentity): Promise<void> {
  if (existsSync(memoryFolderOf(pod))) await removeFolder(memoryFolderOf(pod));
}
